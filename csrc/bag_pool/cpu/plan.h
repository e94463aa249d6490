// Deals the forward pass into tasks.
#pragma once

#include <algorithm>
#include <vector>

#include "bag_pool/bags.h"
#include "bag_pool/cpu/blocks.h"
#include "common/threads.h"

OX_BEGIN_TARGET
namespace ordinal_ext::bag_pool::OX_ISA {

inline constexpr double kProductsPerThread = 1 << 19;
inline constexpr int64_t kTasksPerThread = 8;

// A task is one run of all the windows, bag after bag, against one range of each bag's filters. The
// maximum is exact, so no way of cutting changes the result.
class Plan {
 public:
  Plan(const Problem& problem, const std::vector<Bag>& bags, const Threads& available,
       int64_t real_bytes)
      : bags_per_group(problem.bags_per_group()), ends_(bags.size()) {
    int64_t longest = 0;
    for (size_t b = 0; b < bags.size(); ++b) {
      const int64_t count = problem.windows_in(bags[b].length);
      ends_[b] = windows += count;
      longest = std::max(longest, count);
    }
    threads = available.limited_to(double(windows) * problem.filters * (problem.depth() + 8),
                                   kProductsPerThread);

    const Workload work{real_bytes,
                        problem.depth(),
                        problem.top,
                        problem.bags.count,
                        ceil_div(windows, problem.groups),
                        longest};
    const int64_t least_ranges = ceil_div(problem.filters, Blocking::most_filters(work));
    const int64_t wanted = threads.count == 1 ? 1 : kTasksPerThread * threads.count;
    runs = std::clamp<int64_t>(windows / kMinRun, 1, ceil_div(wanted, least_ranges));
    const int64_t wanted_ranges = std::max(ceil_div(threads.count, runs), least_ranges);
    blocking = {work, ceil_div(problem.filters, wanted_ranges)};
    ranges = ceil_div(problem.filters, blocking.filters);
  }

  BlockCursor blocks_of(int64_t run) const {
    return {blocking, ends_, bags_per_group, part_begin(windows, runs, run),
            part_begin(windows, runs, run + 1)};
  }

  const int64_t bags_per_group;
  int64_t windows = 0;
  Threads threads;
  Blocking blocking;
  int64_t runs, ranges;

 private:
  static constexpr int64_t kMinRun = 384;

  std::vector<int64_t> ends_;  // of each bag's windows
};

}  // namespace ordinal_ext::bag_pool::OX_ISA
OX_END_TARGET
