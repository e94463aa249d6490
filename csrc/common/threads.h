// Parallel loops on threads that the caller lends.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <functional>

#include "common/interrupt.h"

namespace ordinal_ext {

constexpr int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }
constexpr int64_t round_up(int64_t a, int64_t b) { return ceil_div(a, b) * b; }

// Where part `part` begins when `total` items are dealt into `parts` near-equal runs.
constexpr int64_t part_begin(int64_t total, int64_t parts, int64_t part) {
  return total / parts * part + std::min(part, total % parts);
}

// Hands out tasks 0 .. count - 1 on demand, so that a slow thread holds nobody up.
class TaskQueue {
 public:
  explicit TaskQueue(int64_t count) : count_(count) {}

  bool pop(int64_t& task) {
    check_interrupt();
    task = next_.fetch_add(1, std::memory_order_relaxed);
    return task < count_;
  }

 private:
  const int64_t count_;
  std::atomic<int64_t> next_{0};
};

struct Threads {
  int64_t count;
  // Calls `worker` on up to `workers` threads at once, at least one, and waits for them.
  void (*launch)(int64_t workers, const std::function<void()>& worker);

  // As many of these threads as can each be given `grain` of `work`.
  Threads limited_to(double work, double grain) const {
    return {static_cast<int64_t>(std::clamp(work / grain, 1.0, double(count))), launch};
  }

  // Each thread calls `worker(queue)` once, which lets it keep scratch space between tasks.
  // A task that can take over a tenth of a second calls `check_interrupt` as it goes.
  template <class Worker>
  void share(int64_t tasks, const Worker& worker) const {
    TaskQueue queue(tasks);
    if (std::min(count, tasks) <= 1) return worker(queue);
    run_team(std::min(count, tasks), [&] { worker(queue); });
  }

  template <class Body>
  void for_each(int64_t tasks, const Body& body) const {
    share(tasks, [&](TaskQueue& queue) {
      for (int64_t task; queue.pop(task);) body(task);
    });
  }

 private:
  // The first exception stops the other threads, and is thrown again here.
  void run_team(int64_t workers, const std::function<void()>& work) const;
};

}  // namespace ordinal_ext
