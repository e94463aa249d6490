#include "bag_pool/cuda.h"
#include "bag_pool/cuda/forward.cuh"

namespace ordinal_ext::cuda {

void pool(const ForwardProblem& problem, const Preparation& prepare, const Context& context) {
  check_depth(problem);
  if (problem.bags.count == 0 || problem.filters == 0) {
    prepare({context.allocate<Extent>(count_block_sums(problem.bags.count))});
  } else if (problem.top > 1) {
    run_top_k(problem, prepare, context);
  } else if (problem.filters <= kMostOfFewFilters) {
    run_max_of_few_filters(problem, prepare, context);
  } else {
    run_variant<ManyFilters, LargeWarpTiles, Max>(problem, prepare, context);
  }
}

void run_bag_pool(const bag_pool::ForwardParams& params, const Context& context) {
  pool(forward_problem(params), prepare_given_bags(params, context), context);
}

}  // namespace ordinal_ext::cuda
