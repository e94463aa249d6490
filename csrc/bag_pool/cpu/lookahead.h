// Memory that will be read next, fetched a little at a time while the multipliers are busy.
#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "common/buffer.h"
#include "common/threads.h"
#include "isa/target.h"

OX_BEGIN_TARGET
namespace ordinal_ext::bag_pool::OX_ISA {

struct Span {
  uintptr_t begin, end;
};

// For an array that is walked in runs too short to keep the processor's own prefetcher ahead:
// fetches the run that lies a little after these `bytes`. It need not exist.
OX_INLINE void prefetch_later_run(const void* array, int64_t first_byte, int64_t bytes) {
  constexpr int64_t kLongestRun = 1024, kDistance = 2048;
  const uintptr_t begin = reinterpret_cast<uintptr_t>(array) + first_byte + kDistance;
  for (int64_t byte = 0; byte < bytes && bytes <= kLongestRun; byte += kCacheLine)
    __builtin_prefetch(reinterpret_cast<const void*>(begin + byte));
}

class Lookahead {
 public:
  Lookahead() = default;
  // The `bytes` after the `bytes` at `current`, spread over `steps`. A guess: they need not exist.
  Lookahead(const void* current, int64_t bytes, int64_t steps)
      : next_(reinterpret_cast<uintptr_t>(current) + bytes),
        end_(next_ + bytes),
        lines_(ceil_div(bytes, kCacheLine)) {
    spread_over(steps);
  }
  // `spans` must outlive it.
  explicit Lookahead(const std::vector<Span>& spans)
      : span_(spans.data()), last_(spans.data() + spans.size()) {
    for (const Span& span : spans) lines_ += ceil_div(span.end - line_of(span.begin), kCacheLine);
  }

  void spread_over(int64_t steps) {
    rate_ = ceil_div(lines_ * kOneLine, std::max<int64_t>(steps, 1));
  }

  // A locality of 3 fetches into the L1 cache, and 2 only as far as the L2.
  template <int kLocality = 3>
  OX_INLINE void step() {
    for (due_ += rate_; due_ >= kOneLine; due_ -= kOneLine, next_ += kCacheLine) {
      if (__builtin_expect(next_ >= end_, false)) {
        if (span_ == last_) {
          due_ = rate_ = 0;
          return;
        }
        next_ = line_of(span_->begin);
        end_ = span_++->end;
      }
      __builtin_prefetch(reinterpret_cast<const void*>(next_), 0, kLocality);
    }
  }

 private:
  static constexpr int64_t kOneLine = 256;  // the unit of `rate_` and `due_`
  static uintptr_t line_of(uintptr_t address) { return address & -uintptr_t{kCacheLine}; }

  uintptr_t next_ = 0, end_ = 0;
  const Span *span_ = nullptr, *last_ = nullptr;
  int64_t lines_ = 0, rate_ = 0, due_ = 0;
};

}  // namespace ordinal_ext::bag_pool::OX_ISA
OX_END_TARGET
