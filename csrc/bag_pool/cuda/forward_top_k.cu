#include "bag_pool/cuda/forward.cuh"

namespace ordinal_ext::cuda {

void run_top_k(const ForwardProblem& problem, const Preparation& prepare, const Context& context) {
  run_variant<ManyFilters, ManyFilters, TopK>(problem, prepare, context);
}

}  // namespace ordinal_ext::cuda
