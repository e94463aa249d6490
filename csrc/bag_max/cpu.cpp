#include "bag_max/cpu.h"

#include "common/check.h"
#include "common/isa.h"
#include "isa/kernels.h"

namespace ordinal_ext::bag_max {

static const CpuKernels& active_kernels() {
  switch (active_isa()) {
#if defined(__x86_64__)
    case Isa::Avx512:
      return kAvx512Kernels;
    case Isa::Avx2:
      return kAvx2Kernels;
#endif
    default:
      return kBaselineKernels;
  }
}

static std::atomic<ScreenSettings> screening{ScreenSettings{}};
static std::atomic<int64_t> screened{0}, recomputed{0};

void set_screening(const ScreenSettings& settings) { screening = settings; }

ScreenCounts take_screen_counts() { return {screened.exchange(0), recomputed.exchange(0)}; }

void forward_on_cpu(const ForwardParams& params, const Threads& threads) {
  OX_CHECK(!params.bags.order && params.top == 1 && params.groups == 1 && !params.wide,
           "this back end takes only plain bags");
  const std::vector<Bag> bags = locate_bags(params.bags);
  if (params.table) write_table(params.bags, bags, params.table);
  const ScreenCounts counts = active_kernels().forward(params, bags, threads, screening);
  screened += counts.screened;
  recomputed += counts.recomputed;
}

void backward_on_cpu(const BackwardParams& params, const Threads& threads) {
  OX_CHECK(!params.bags.order && params.top == 1 && params.groups == 1 && !params.wide,
           "this back end takes only plain bags");
  active_kernels().backward(params, locate_bags(params.bags), threads);
}

}  // namespace ordinal_ext::bag_max
