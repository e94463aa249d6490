#include "bag_pool/cpu.h"
#include "bag_pool/cpu/kernels.h"

namespace ordinal_ext::bag_pool {

void forward_on_cpu(const ForwardParams& params, const Threads& threads) {
  const std::vector<Bag> bags = locate_bags(params.bags);
  if (params.table) write_table(params.bags, bags, params.table);
  OX_DISPATCH(forward(params, bags, threads));
}

void backward_on_cpu(const BackwardParams& params, const Threads& threads) {
  OX_DISPATCH(backward(params, locate_bags(params.bags), threads));
}

}  // namespace ordinal_ext::bag_pool
