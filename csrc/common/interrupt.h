// Lets the caller stop a long computation, as Ctrl-C does.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>

namespace ordinal_ext {

// `poll` throws if the work should stop. Each thread calls it at most ten times a second.
void set_interrupt_poll(void (*poll)());

// Throws if the work should stop. Costs one reading of the clock.
void check_interrupt();

// For a loop of short steps: checks at one `step` in a million.
inline void check_interrupt_at(int64_t step) {
  if (__builtin_expect((~step & 0xfffff) == 0, false)) check_interrupt();
}

// For a loop that must stay free of calls: runs body(begin, end) on a million steps at a time.
template <class Body>
void in_chunks(int64_t steps, const Body& body) {
  for (int64_t begin = 0; begin < steps; begin += 1 << 20) {
    if (begin > 0) check_interrupt();
    body(begin, std::min<int64_t>(begin + (1 << 20), steps));
  }
}

// While it lives, `check_interrupt` on this thread also throws once `stopped` is set. That is how
// one thread of a team stops the others.
class StopWith {
 public:
  explicit StopWith(const std::atomic<bool>& stopped);
  StopWith(const StopWith&) = delete;
  ~StopWith();

 private:
  const std::atomic<bool>* outer_;
};

}  // namespace ordinal_ext
