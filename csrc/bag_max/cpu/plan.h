// Deals the forward pass into tasks.
#pragma once

#include <algorithm>
#include <vector>

#include "bag_max/bags.h"
#include "common/threads.h"
#include "isa/target.h"

OX_BEGIN_TARGET
namespace ordinal_ext::bag_max::OX_ISA {

// The windows of one bag that fall to one task.
struct Piece {
  int64_t bag, first, count;
};

// A task is one run of all the windows, bag after bag, against one group of filters. The maximum is
// exact, so no way of cutting changes the result.
class Plan {
 public:
  Plan(const Problem& problem, const std::vector<Bag>& bags, const Threads& available,
       int64_t panel)
      : ends_(bags.size()) {
    for (size_t b = 0; b < bags.size(); ++b) {
      const int64_t count = problem.windows_in(bags[b].length);
      ends_[b] = windows += count;
      longest = std::max(longest, count);
    }
    threads = available.limited_to(double(windows) * problem.filters * (problem.depth() + 8),
                                   kProductsPerThread);
    const int64_t wanted = threads.count == 1 ? 1 : kTasksPerThread * threads.count;
    runs = std::max(std::clamp<int64_t>(windows / kMinRun, 1, wanted), ceil_div(windows, kMaxRun));
    const int64_t wanted_groups =
        std::max(ceil_div(threads.count, runs), ceil_div(problem.filters, kMaxGroup));
    group_filters = round_up(ceil_div(problem.filters, wanted_groups), panel);
    groups = ceil_div(problem.filters, group_filters);
  }

  // The piece that starts at `position`, among all windows, and stops by `end`.
  Piece piece_at(int64_t position, int64_t end, int64_t bag_from) const {
    int64_t bag = bag_from;
    if (ends_[bag] <= position) ++bag;
    if (ends_[bag] <= position)
      bag = std::upper_bound(ends_.begin() + bag, ends_.end(), position) - ends_.begin();
    return {bag, position - (bag ? ends_[bag - 1] : 0), std::min(ends_[bag], end) - position};
  }

  int64_t windows = 0, longest = 0;  // of all bags together, and of one
  int64_t runs, groups, group_filters;
  Threads threads;

 private:
  static constexpr double kProductsPerThread = 1 << 19;
  static constexpr int64_t kTasksPerThread = 8;
  static constexpr int64_t kMinRun = 384;
  static constexpr int64_t kMaxRun = 1 << 30;    // a window's index in its piece has 32 bits
  static constexpr int64_t kMaxGroup = 1 << 12;  // bounds a thread's scratch space

  std::vector<int64_t> ends_;  // of each bag's windows
};

}  // namespace ordinal_ext::bag_max::OX_ISA
OX_END_TARGET
