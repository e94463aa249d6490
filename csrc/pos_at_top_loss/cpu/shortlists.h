// Each task's highest negatives so far, in time linear in the number offered.
#pragma once

#include <algorithm>
#include <cstdint>
#include <limits>
#include <vector>

#include "common/buffer.h"
#include "common/interrupt.h"
#include "pos_at_top_loss/params.h"

namespace ordinal_ext::pos_at_top_loss {

// A list grows to 2k, and is then cut to its top k. It keeps the order in which rows were offered,
// so the last cut leaves the same list, however the rows were shared among threads.
template <class Real>
class Shortlists {
 public:
  using Entry = Candidate<Real>;

  explicit Shortlists(const Params& params)
      : top_k_(params.top_k),
        capacity_(std::min(2 * top_k_, params.rows + 1)),
        entries_(params.tasks * capacity_),
        spare_(capacity_),
        sizes_(params.tasks),
        cutoffs_(params.tasks, std::numeric_limits<Real>::quiet_NaN()) {}

  // A later row whose score is at most its task's cutoff need not be offered.
  const Real* cutoffs() const { return cutoffs_.data(); }
  int64_t size(int64_t task) const { return sizes_[task]; }
  const Entry* entries(int64_t task) const { return &entries_[task * capacity_]; }

  void offer(int64_t task, Entry entry) {
    entries_[task * capacity_ + sizes_[task]] = entry;
    if (++sizes_[task] == capacity_) cut(task);
  }

  void cut(int64_t task) {
    if (sizes_[task] <= top_k_) return;
    Entry *list = &entries_[task * capacity_], *spare = spare_.data();
    const int64_t size = sizes_[task];
    in_chunks(size, [=](int64_t begin, int64_t end) {
      std::copy(list + begin, list + end, spare + begin);
    });
    int64_t comparisons = 0;
    std::nth_element(spare, spare + top_k_ - 1, spare + size, [&](const Entry& a, const Entry& b) {
      check_interrupt_at(comparisons++);
      return a.outranks(b);
    });
    const Entry last = spare[top_k_ - 1];
    for (int64_t i = 0, kept = 0; i < size; ++i) {
      check_interrupt_at(i);
      list[kept] = list[i];
      kept += !last.outranks(list[i]);
    }
    sizes_[task] = top_k_;
    cutoffs_[task] = last.score;
  }

 private:
  int64_t top_k_, capacity_;
  Buffer<Entry> entries_, spare_;
  std::vector<int64_t> sizes_;
  std::vector<Real> cutoffs_;
};

}  // namespace ordinal_ext::pos_at_top_loss
