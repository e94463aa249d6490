// The backward pass, which touches only the winning windows. Each element of a gradient has one
// owner, which adds its terms in a fixed order, so the thread count changes no bit.
#include "bag_pool/cpu/backward_filters.h"
#include "bag_pool/cpu/backward_rows.h"
#include "bag_pool/cpu/kernels.h"

OX_BEGIN_TARGET
namespace ordinal_ext::bag_pool::OX_ISA {

template <class Real>
void backward_as(const BackwardParams& params, const std::vector<Bag>& bags,
                 const Threads& threads) {
  if (params.grad_weight || params.grad_bias) filter_gradients<Real>(params, bags, threads);
  if (params.grad_x) row_gradients<Real>(params, bags, threads);
}

void backward(const BackwardParams& params, const std::vector<Bag>& bags, const Threads& threads) {
  (params.dtype == DType::Float64 ? backward_as<double> : backward_as<float>)(params, bags,
                                                                              threads);
}

}  // namespace ordinal_ext::bag_pool::OX_ISA
OX_END_TARGET
