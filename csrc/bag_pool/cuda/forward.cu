#include "bag_pool/cuda.h"
#include "bag_pool/cuda/forward.cuh"

namespace ordinal_ext::cuda {

void run_bag_pool(const bag_pool::ForwardParams& params, const Context& context) {
  check_depth(params);
  if (params.bags.count == 0 || params.filters == 0) {
    if (params.table) write_bag_table(params, params.table, context);
  } else if (params.top > 1) {
    run_top_k(params, context);
  } else if (params.filters <= kMostOfFewFilters) {
    run_max_of_few_filters(params, context);
  } else {
    run_variant<ManyFilters, Max>(params, context);
  }
}

}  // namespace ordinal_ext::cuda
