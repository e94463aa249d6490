#include "rank_hinge/cpu.h"

#include "rank_hinge/cpu/methods.h"

namespace ordinal_ext::rank_hinge {

constexpr int64_t kScoresPerThread = 1 << 14;

void run_on_cpu(const Params& params, const Threads& threads) {
  const Threads team = threads.limited_to(params.size, kScoresPerThread);
  if (!OX_DISPATCH(run_binned(params, team))) run_sorted(params, team);
}

}  // namespace ordinal_ext::rank_hinge
