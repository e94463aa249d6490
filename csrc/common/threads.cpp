#include "common/threads.h"

#include <chrono>
#include <exception>
#include <thread>

namespace ordinal_ext {
namespace {

// Only the calling thread hears of an interrupt, so it goes on checking while the others finish.
void wait_until_zero(const std::atomic<int64_t>& busy) {
  constexpr int64_t kYields = 10'000;  // some milliseconds
  for (int64_t turn = 0; busy > 0; ++turn) {
    check_interrupt();
    if (turn < kYields) {
      std::this_thread::yield();
    } else {
      std::this_thread::sleep_for(std::chrono::microseconds(200));
    }
  }
}

}  // namespace

void Threads::run_team(int64_t workers, const std::function<void()>& work) const {
  const std::thread::id caller = std::this_thread::get_id();
  std::atomic<int64_t> busy{0};  // threads other than the caller
  std::atomic<bool> stopped{false};
  std::exception_ptr failure;
  launch(workers, [&] {
    const bool is_caller = std::this_thread::get_id() == caller;
    const StopWith stop(stopped);
    busy += !is_caller;
    try {
      work();
      if (is_caller) wait_until_zero(busy);
    } catch (...) {
      if (!stopped.exchange(true)) failure = std::current_exception();
    }
    busy -= !is_caller;
  });
  if (failure) std::rethrow_exception(failure);
}

}  // namespace ordinal_ext
