#include "rank_hinge/cuda.h"
#include "rank_hinge/cuda/many_blocks.cuh"
#include "rank_hinge/cuda/one_block.cuh"

namespace ordinal_ext::cuda {
namespace {

template <class Real>
void run(const HingeParams& params, const Context& context) {
  if (params.size <= HingeBatch<Real>::kCapacity) {
    launch(context, hinge_in_one_block<Real>, hinge_block<Real>(params.size), params);
  } else {
    run_hinge_in_many_blocks<Real>(params, context);
  }
}

}  // namespace

void run_loss(const HingeParams& params, const Context& context) {
  params.dtype == DType::Float64 ? run<double>(params, context) : run<float>(params, context);
}

}  // namespace ordinal_ext::cuda
