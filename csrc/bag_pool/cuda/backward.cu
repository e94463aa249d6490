#include "bag_pool/cuda.h"
#include "bag_pool/cuda/grad_filters.cuh"
#include "bag_pool/cuda/grad_rows.cuh"
#include "bag_pool/cuda/prepare.cuh"

namespace ordinal_ext::cuda {

void run_bag_pool(const BackwardParams& params, const Context& context) {
  check_depth(params);
  with_element_type(params.dtype, [&](auto zero) {
    using T = decltype(zero);
    if (params.grad_x) run_row_gradients<T, RowGradient<T>>(params, context);
    if (params.filters > 0 && (params.grad_weight || params.grad_bias)) {
      run_filter_gradients<T, FilterGradient<T>>(params, context);
    }
  });
}

}  // namespace ordinal_ext::cuda
