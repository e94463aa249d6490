#include "bag_pool/cpu/screening.h"

#include <atomic>

namespace ordinal_ext::bag_pool {

static std::atomic<ScreenProduct> chosen{ScreenProduct::Best};
static std::atomic<int64_t> screened{0}, recomputed{0};

void set_screening(ScreenProduct product) { chosen = product; }

ScreenProduct screening() { return chosen; }

void add_screen_counts(ScreenCounts counts) {
  screened += counts.screened;
  recomputed += counts.recomputed;
}

ScreenCounts take_screen_counts() { return {screened.exchange(0), recomputed.exchange(0)}; }

}  // namespace ordinal_ext::bag_pool
