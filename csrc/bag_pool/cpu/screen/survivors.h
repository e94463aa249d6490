// The pairs of a window and a filter that the bounds could not rule out. Which those are is
// unpredictable, so nothing here branches on it.
#pragma once

#include <algorithm>
#include <utility>

#include "bag_pool/cpu/maxima.h"
#include "bag_pool/cpu/screen/bounds.h"

OX_BEGIN_TARGET
namespace ordinal_ext::bag_pool::OX_ISA {

// Of one block and one panel.
class Survivors {
 public:
  Survivors(int64_t block_windows, int64_t block_segments)
      : runs_(block_windows / kRun + block_segments),
        marks_((block_windows / kRun + block_segments) * kScreenPanel + 1),
        pairs_(block_windows * kScreenPanel + kPairsAtOnce) {}

  void clear() { marked_ = count_ = 0; }
  int64_t count() const { return count_; }

  // Marks those of windows `begin .. end` with a strip.
  void mark(const StripProducts& strip, int32_t begin, int32_t end, const StripBounds& threshold) {
    for (int32_t row = begin; row < end; row += kRun) {
      Run& run = runs_[pending_++];
      run.first = row;
      strip.mark_survivors(row, std::min(row + kRun, end), threshold, run.windows);
    }
  }

  // Adds what has been marked, filter by filter, for the strip's filters `first .. first +
  // filters`.
  void collect(int32_t first, int filters) {
    const Run* end = &runs_[std::exchange(pending_, 0)];
    Marks* listed = &marks_[marked_];
    int64_t count = count_;
    for (int f = 0; f < filters; ++f) {
      for (const Run* run = runs_.data(); run < end; ++run) {
        const uint32_t windows = run->windows[f];
        *listed = {first + f, windows, run->first};
        listed += windows != 0;
        count += __builtin_popcount(windows);
      }
    }
    marked_ = listed - marks_.data();
    count_ = count;
  }

  // Each filter's pairs come in order of their window.
  Pair* list() const {
    const Marks* marks = marks_.data();
    uint32_t unlisted = ~0u;
    for (Pair *pair = pairs_.data(), *end = pair + count_; pair < end; ++pair) {
      const uint32_t windows = marks->windows & unlisted, rest = windows & (windows - 1);
      *pair = {int32_t(marks->first) + __builtin_ctz(windows), marks->filter};
      unlisted = rest | -uint32_t{rest == 0};
      marks += rest == 0;
    }
    return pairs_.data();
  }

 private:
  static constexpr int32_t kRun = 32;

  struct Run {
    int32_t first;
    uint32_t windows[kStrip];  // a bit for each
  };
  struct Marks {
    int32_t filter;
    uint32_t windows;
    int64_t first;  // wide, or the compiler would gather all three in a vector
  };

  Buffer<Run> runs_;
  Buffer<Marks> marks_;
  Buffer<Pair> pairs_;
  int64_t pending_ = 0, marked_ = 0, count_ = 0;
};

}  // namespace ordinal_ext::bag_pool::OX_ISA
OX_END_TARGET
