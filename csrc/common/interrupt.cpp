#include "common/interrupt.h"

#include <chrono>
#include <stdexcept>
#include <utility>

namespace ordinal_ext {
namespace {

using Clock = std::chrono::steady_clock;

// Polling takes Python's lock, which must be seldom enough not to slow other threads.
constexpr std::chrono::milliseconds kPollInterval{100};

std::atomic<void (*)()> interrupt_poll{nullptr};
thread_local Clock::time_point last_poll;
thread_local const std::atomic<bool>* team_stopped = nullptr;

}  // namespace

void set_interrupt_poll(void (*poll)()) { interrupt_poll = poll; }

void check_interrupt() {
  if (team_stopped && *team_stopped) throw std::runtime_error("another thread stopped the work");
  const Clock::time_point now = Clock::now();
  if (now - last_poll < kPollInterval) return;
  last_poll = now;
  if (const auto poll = interrupt_poll.load()) poll();
}

StopWith::StopWith(const std::atomic<bool>& stopped)
    : outer_(std::exchange(team_stopped, &stopped)) {}

StopWith::~StopWith() { team_stopped = outer_; }

}  // namespace ordinal_ext
