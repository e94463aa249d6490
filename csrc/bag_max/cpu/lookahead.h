// Memory that will be read next, fetched a little at a time while the multipliers are busy.
#pragma once

#include <cstdint>

#include "common/buffer.h"
#include "common/threads.h"
#include "isa/target.h"

OX_BEGIN_TARGET
namespace ordinal_ext::bag_max::OX_ISA {

class Lookahead {
 public:
  Lookahead() = default;
  // The `bytes` after the `bytes` at `current`, spread over `steps`. A guess: they need not exist.
  Lookahead(const void* current, int64_t bytes, int64_t steps)
      : next_(reinterpret_cast<uintptr_t>(current) + bytes),
        lines_(ceil_div(bytes, steps * kCacheLine)),
        advance_(lines_ ? ceil_div(bytes, steps * lines_) : 0) {}

  OX_INLINE void step() {
    for (int64_t line = 0; line < lines_; ++line, next_ += advance_)
      __builtin_prefetch(reinterpret_cast<const void*>(next_), 0, 2);
  }

 private:
  uintptr_t next_ = 0;
  int64_t lines_ = 0, advance_ = 0;  // in a step, and in bytes from one to the next
};

}  // namespace ordinal_ext::bag_max::OX_ISA
OX_END_TARGET
