#include "bag_pool/cuda.h"
#include "bag_pool/cuda/grad_filters.cuh"
#include "bag_pool/cuda/grad_rows.cuh"
#include "bag_pool/cuda/prepare.cuh"

namespace ordinal_ext::cuda {

void pool_backward(const BackwardProblem& problem, const Context& context) {
  check_depth(problem);
  with_element_type(problem.dtype, [&](auto zero) {
    using T = decltype(zero);
    if (problem.grad_x) run_row_gradients<T, RowGradient<T>>(problem, context);
    if (problem.filters > 0 && (problem.grad_weight || problem.grad_bias)) {
      run_filter_gradients<T, FilterGradient<T>>(problem, context);
    }
  });
}

void run_bag_pool(const bag_pool::BackwardParams& params, const Context& context) {
  pool_backward({params, {params.dtype}}, context);
}

}  // namespace ordinal_ext::cuda
