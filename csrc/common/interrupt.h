// Lets the caller stop a long computation, as Ctrl-C does.
#pragma once

#include <atomic>

namespace ordinal_ext {

// `poll` throws if the work should stop. Each thread calls it at most ten times a second.
void set_interrupt_poll(void (*poll)());

// Throws if the work should stop. Costs one reading of the clock.
void check_interrupt();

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
