#include "bag_pool/cuda/forward.cuh"

namespace ordinal_ext::cuda {

void run_top_k(const bag_pool::ForwardParams& params, const Context& context) {
  run_variant<ManyFilters, TopK>(params, context);
}

}  // namespace ordinal_ext::cuda
