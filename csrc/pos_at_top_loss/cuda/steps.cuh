// The steps of the Pos@Top loss. Each strides over the grid, whether that is one block or many. The
// rows are cut into segments, and a block takes one segment of one tile of tasks at a time.
#pragma once

#include <cmath>

#include "common/cuda/arrays.cuh"
#include "pos_at_top_loss/cuda/columns.cuh"
#include "pos_at_top_loss/params.h"

namespace ordinal_ext::cuda {

using TopParams = pos_at_top_loss::Params;
using pos_at_top_loss::Candidate;

// Two sums that are reduced together.
template <class T>
struct TwoSums {
  T first, second;

  __device__ __forceinline__ TwoSums operator+(const TwoSums& other) const {
    return {first + other.first, second + other.second};
  }
};

using ClassSizes = TwoSums<int64_t>;  // positives, negatives
using Hinges = TwoSums<double>;       // their sum, and how many are active

struct TaskSummary {
  int64_t positives;
  int64_t top;   // the negatives in θ; 0 in a task with one class
  double limit;  // margin + θ
};

struct TopWorkspace {
  int64_t segments, segment_rows;
  ClassSizes* sizes;       // [segments, tasks]
  Hinges* hinges;          // [segments, tasks]
  TaskSummary* summaries;  // [tasks]
  int64_t* nominees;       // [tasks, segments, top_k]: each segment's top rows, and then -1
  int64_t* top_rows;       // [tasks, top_stride]: each task's top rows, highest first
  int64_t top_stride;
};

__device__ __forceinline__ int sign_at(const TopParams& params, int64_t i) {
  using pos_at_top_loss::sign_of;
  if (!params.real_labels.data) return sign_of<int>(params.integer_labels[i], params.ignore_index);
  return sign_of<int, double>(load_as<double>(params.real_labels, i), params.ignore_index);
}

template <class Real>
class TopSteps {
 public:
  __device__ __forceinline__ TopSteps(const TopParams& params, const TopWorkspace& workspace)
      : params_(params), workspace_(workspace), columns_(params.tasks) {}

  // Counts the classes in each segment and, unless `nominees` is null, lists its top negatives.
  __device__ __forceinline__ void tally() const {
    for_each_part([&](int64_t task, int64_t segment, int64_t begin, int64_t end) {
      ClassSizes sizes{};
      Candidate<Real> best = none();
      for (int64_t row = begin; row < end; row += columns_.height) {
        const int sign = sign_at(params_, at(row, task));
        const Candidate<Real> candidate{score(row, task), row};
        sizes = sizes + ClassSizes{sign > 0, sign < 0};
        if (sign < 0 && candidate.outranks(best)) best = candidate;
      }
      sizes = columns_.sum(sizes);
      if (leads(task)) workspace_.sizes[at(segment, task)] = sizes;
      if (!workspace_.nominees) return;
      const auto negative = [&](int64_t row) {
        return sign_at(params_, at(row, task)) < 0 ? row : -1;
      };
      select(task, best, workspace_.nominees,
             (task * workspace_.segments + segment) * params_.top_k,
             [&](Candidate<Real> taken) { return best_below(taken, task, begin, end, negative); });
    });
  }

  // Finds each task's θ. With `from_nominees`, it first lists the top rows of all segments.
  __device__ __forceinline__ void summarise(bool from_nominees) const {
    for (int64_t tile = blockIdx.x; tile < columns_.tiles(); tile += gridDim.x) {
      const int64_t task = columns_.task(tile), list = task * workspace_.top_stride;
      if (from_nominees) {
        const int64_t count = task < 0 ? 0 : workspace_.segments * params_.top_k;
        const auto nominee = [&](int64_t i) { return workspace_.nominees[task * count + i]; };
        const auto next = [&](Candidate<Real> taken) {
          return best_below(taken, task, columns_.row, count, nominee);
        };
        select(task, next({NAN, -1}), workspace_.top_rows, list, next);
      }
      const ClassSizes sizes = sum_of_segments(workspace_.sizes, task);
      const int64_t top = task >= 0 && sizes.first > 0 ? min(sizes.second, params_.top_k) : 0;
      double sum = 0;
      for (int64_t i = columns_.row; i < top; i += columns_.height) {
        sum += score(workspace_.top_rows[list + i], task);
      }
      sum = columns_.sum(sum);
      if (leads(task)) workspace_.summaries[task] = {sizes.first, top, params_.margin + sum / top};
    }
  }

  // Sums each segment's hinges, and writes the gradient, with 0 for every negative.
  __device__ __forceinline__ void push() const {
    const int64_t scored = scored_tasks();
    for_each_part([&](int64_t task, int64_t segment, int64_t begin, int64_t end) {
      const TaskSummary summary = task < 0 ? TaskSummary{} : workspace_.summaries[task];
      const Real gradient = -1 / params_.divisor(summary.positives, scored);
      Hinges hinges{};
      for (int64_t row = begin; row < end; row += columns_.height) {
        const double gap = summary.limit - score(row, task);
        const bool pushed = sign_at(params_, at(row, task)) > 0 && summary.top > 0 &&
                            pos_at_top_loss::is_active(gap);
        if (pushed) hinges = hinges + Hinges{gap, 1};
        store<Real>(params_.gradient, at(row, task), pushed ? gradient : 0);
      }
      hinges = columns_.sum(hinges);
      if (leads(task)) workspace_.hinges[at(segment, task)] = hinges;
    });
  }

  // Writes the top negatives' gradient, and the loss. It takes one block.
  __device__ __forceinline__ void finish() const {
    const int64_t scored = scored_tasks();
    double loss = 0;
    for (int64_t tile = 0; tile < columns_.tiles(); ++tile) {
      const int64_t task = columns_.task(tile);
      const Hinges hinges = sum_of_segments(workspace_.hinges, task);
      const TaskSummary summary = task < 0 ? TaskSummary{} : workspace_.summaries[task];
      if (summary.top == 0) continue;
      const double divisor = params_.divisor(summary.positives, scored);
      const Real gradient = hinges.second / divisor / summary.top;
      for (int64_t i = columns_.row; i < summary.top; i += columns_.height) {
        const int64_t row = workspace_.top_rows[task * workspace_.top_stride + i];
        store<Real>(params_.gradient, at(row, task), gradient);
      }
      if (leads(task)) loss += hinges.first / divisor;
    }
    loss = Columns(1).sum(loss);
    if (threadIdx.x == 0) store<Real>(params_.loss, 0, loss);
  }

 private:
  // Every real candidate outranks it.
  __device__ __forceinline__ static Candidate<Real> none() { return {-INFINITY, INT64_MAX}; }

  __device__ __forceinline__ int64_t at(int64_t row, int64_t task) const {
    return row * params_.tasks + task;
  }

  __device__ __forceinline__ Real score(int64_t row, int64_t task) const {
    return load_as<Real>(params_.scores, at(row, task));
  }

  __device__ __forceinline__ bool leads(int64_t task) const {
    return task >= 0 && columns_.row == 0;
  }

  // Calls body(task, segment, this thread's first row, the end of the rows) in every thread. One
  // with no task gets no rows.
  template <class Body>
  __device__ __forceinline__ void for_each_part(const Body& body) const {
    const int64_t segments = workspace_.segments, rows = workspace_.segment_rows;
    for (int64_t part = blockIdx.x; part < columns_.tiles() * segments; part += gridDim.x) {
      const int64_t task = columns_.task(part / segments), segment = part % segments;
      const int64_t end = task < 0 ? 0 : min((segment + 1) * rows, params_.rows);
      body(task, segment, segment * rows + columns_.row, end);
    }
  }

  template <class Sums>
  __device__ __forceinline__ Sums sum_of_segments(const Sums* parts, int64_t task) const {
    Sums sums{};
    for (int64_t s = columns_.row; task >= 0 && s < workspace_.segments; s += columns_.height) {
      sums = sums + parts[at(s, task)];
    }
    return columns_.sum(sums);
  }

  // Every block counts them for itself, which saves a launch.
  __device__ __forceinline__ int64_t scored_tasks() const {
    int64_t count = 0;
    for (int64_t task = threadIdx.x; task < params_.tasks; task += blockDim.x) {
      count += workspace_.summaries[task].top > 0;
    }
    return Columns(1).sum(count);
  }

  // The highest of this thread's rows that `taken` outranks. `row_at` gives -1 where there is none.
  template <class RowAt>
  __device__ __forceinline__ Candidate<Real> best_below(Candidate<Real> taken, int64_t task,
                                                        int64_t begin, int64_t end,
                                                        const RowAt& row_at) const {
    Candidate<Real> best = none();
    for (int64_t i = begin; i < end; i += columns_.height) {
      const int64_t row = row_at(i);
      if (row < 0) continue;
      const Candidate<Real> candidate{score(row, task), row};
      if (taken.outranks(candidate) && candidate.outranks(best)) best = candidate;
    }
    return best;
  }

  // Lists a column's top k rows from `first` on. Each round takes the best of the threads' best,
  // and only the thread that held it looks for its `next`.
  template <class Next>
  __device__ __forceinline__ void select(int64_t task, Candidate<Real> best, int64_t* rows,
                                         int64_t first, const Next& next) const {
    for (int64_t i = 0; i < params_.top_k; ++i) {
      const Candidate<Real> taken = columns_.reduce(
          best, [](Candidate<Real> a, Candidate<Real> b) { return b.outranks(a) ? b : a; });
      const bool found = taken.row != none().row;
      if (leads(task)) rows[first + i] = found ? taken.row : -1;
      if (found && taken.row == best.row && i + 1 < params_.top_k) best = next(taken);
    }
  }

  const TopParams& params_;
  const TopWorkspace& workspace_;
  const Columns columns_;
};

}  // namespace ordinal_ext::cuda
