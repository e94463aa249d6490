#include "bag_pool/cuda/forward.cuh"

namespace ordinal_ext::cuda {

void run_max_of_few_filters(const bag_pool::ForwardParams& params, const Context& context) {
  run_variant<FewFilters, Max>(params, context);
}

}  // namespace ordinal_ext::cuda
