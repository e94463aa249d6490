#include "bag_pool/cpu.h"

#include <atomic>

#include "bag_pool/cpu/kernels.h"
#include "common/check.h"

namespace ordinal_ext::bag_pool {

static std::atomic<ScreenProduct> screening{ScreenProduct::Best};
static std::atomic<int64_t> screened{0}, recomputed{0};

void set_screening(ScreenProduct product) { screening = product; }

ScreenCounts take_screen_counts() { return {screened.exchange(0), recomputed.exchange(0)}; }

void forward_on_cpu(const ForwardParams& params, const Threads& threads) {
  const std::vector<Bag> bags = locate_bags(params.bags);
  if (params.table) write_table(params.bags, bags, params.table);
  const ScreenCounts counts = OX_DISPATCH(forward(params, bags, threads, screening));
  screened += counts.screened;
  recomputed += counts.recomputed;
}

void backward_on_cpu(const BackwardParams& params, const Threads& threads) {
  OX_DISPATCH(backward(params, locate_bags(params.bags), threads));
}

}  // namespace ordinal_ext::bag_pool
