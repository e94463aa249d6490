#include "bag_pool/cuda/forward.cuh"

namespace ordinal_ext::cuda {

void run_max_of_few_filters(const ForwardProblem& problem, const Preparation& prepare,
                            const Context& context) {
  run_variant<FewFilters, FewFilters, Max>(problem, prepare, context);
}

}  // namespace ordinal_ext::cuda
