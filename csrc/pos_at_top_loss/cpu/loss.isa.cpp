// The Pos@Top loss on the CPU, in two passes: one finds each task's top negatives, and the other
// sums the hinges. Between them, the gradient's memory holds the labels' signs.
//
// Both take a stripe of whole rows at a time, as one flat array. What a task needs is repeated for
// each row of a stripe, so the loops fill their vectors for any number of tasks.
#include "pos_at_top_loss/cpu.h"

#include <algorithm>
#include <cmath>
#include <optional>
#include <vector>

#include "common/buffer.h"
#include "isa/arrays.h"
#include "pos_at_top_loss/cpu/shortlists.h"

OX_BEGIN_TARGET
namespace ordinal_ext::pos_at_top_loss::OX_ISA {
namespace {

constexpr int64_t kLeastStripe = 128;  // scores
constexpr int64_t kScoresPerChunk = 1 << 16, kLeastChunkRows = 64;

template <class Real>
class Loss {
 public:
  Loss(const Params& params, const Threads& threads)
      : params_(params),
        tasks_(params.tasks),
        threads_(threads.limited_to(double(params.rows) * tasks_, kScoresPerChunk)),
        stripe_rows_(tasks_ < kLeastStripe ? round_up(ceil_div(kLeastStripe, tasks_), 16) : 1),
        stripe_(std::min(stripe_rows_, params.rows) * tasks_),
        gradient_(static_cast<Real*>(params.gradient)),
        limits_(stripe_),
        positive_gradients_(stripe_) {}

  void run() {
    const Tally tally = tally_all();
    const auto is_scored = [&](int64_t task) {
      return tally.positives[task] > 0 && tally.top.size(task) > 0;
    };
    int64_t scored_tasks = 0;
    for (int64_t task = 0; task < tasks_; ++task) scored_tasks += is_scored(task);
    for (int64_t task = 0; task < tasks_; ++task) {
      if (!is_scored(task)) continue;
      limits_[task] = params_.margin + threshold(tally.top, task);
      positive_gradients_[task] = -1 / params_.divisor(tally.positives[task], scored_tasks);
    }
    repeat_for_each_row(limits_.data());
    repeat_for_each_row(positive_gradients_.data());

    const std::vector<Hinges> hinges = sum_all_hinges();
    double loss = 0;
    for (int64_t task = 0; task < tasks_; ++task) {
      if (!is_scored(task)) continue;
      const double divisor = params_.divisor(tally.positives[task], scored_tasks);
      const int64_t count = tally.top.size(task);
      const Real gradient = hinges[task].active / divisor / count;
      for (int64_t i = 0; i < count; ++i) {
        check_interrupt_at(i);
        gradient_[tally.top.entries(task)[i].row * tasks_ + task] = gradient;
      }
      loss += hinges[task].sum / divisor;
    }
    *static_cast<Real*>(params_.loss) = loss;
  }

 private:
  // As wide as a score, so that a vector holds as many. It counts stripes, which are few.
  using Count = std::conditional_t<sizeof(Real) == 4, int32_t, int64_t>;

  struct Tally {
    Shortlists<Real> top;
    std::vector<int64_t> positives;  // for each task
  };

  struct Hinges {
    double sum = 0;
    int64_t active = 0;
  };

  template <class T>
  OX_INLINE void repeat_for_each_row(T* values) const {
    for (int64_t done = tasks_; done < stripe_; done *= 2)
      std::copy_n(values, std::min(done, stripe_ - done), values + done);
  }

  Tally tally_all() {
    const int64_t rows = params_.rows, runs = threads_.count;
    std::vector<std::optional<Tally>> tallies(runs);
    threads_.for_each(runs, [&](int64_t run) {
      tallies[run] = tally_rows(part_begin(rows, runs, run), part_begin(rows, runs, run + 1));
    });
    Tally& all = *tallies[0];
    for (int64_t task = 0, steps = 0; task < tasks_; ++task) {
      for (int64_t run = 1; run < runs; ++run) {
        const Tally& later = *tallies[run];
        all.positives[task] += later.positives[task];
        for (int64_t i = 0; i < later.top.size(task); ++i) {
          check_interrupt_at(steps++);
          all.top.offer(task, later.top.entries(task)[i]);
        }
      }
      check_interrupt_at(steps++);
      all.top.cut(task);
    }
    return std::move(all);
  }

  Tally tally_rows(int64_t begin, int64_t end) {
    const int64_t tasks = tasks_;
    Tally tally{Shortlists<Real>(params_), std::vector<int64_t>(tasks)};
    Buffer<Real> spare(stripe_);
    std::vector<Real> cutoffs(stripe_, NAN);
    std::vector<Count> positives(stripe_);
    for (int64_t row = begin; row < end; row += stripe_rows_) {
      const int64_t first = row * tasks, rows = std::min(stripe_rows_, end - row);
      if (first % kScoresPerChunk < stripe_) check_interrupt();
      const Real* scores = read(params_.scores, first, rows * tasks, spare.data());
      const Real* signs = write_signs(first, rows * tasks);
      if (!count_and_compare(scores, signs, cutoffs.data(), rows * tasks, positives.data()))
        continue;

      const Real* latest = tally.top.cutoffs();
      for (int64_t i = 0, r = row; i < rows * tasks; ++r) {
        for (int64_t task = 0; task < tasks; ++task, ++i) {
          if (is_contender(scores[i], signs[i], latest[task]))
            tally.top.offer(task, {scores[i], r});
        }
      }
      std::copy_n(latest, tasks, cutoffs.data());
      repeat_for_each_row(cutoffs.data());
    }
    for (int64_t first = 0; first < stripe_; first += tasks) {
      for (int64_t task = 0; task < tasks; ++task) tally.positives[task] += positives[first + task];
    }
    return tally;
  }

  OX_INLINE static bool is_contender(Real score, Real sign, Real cutoff) {
    return (sign < 0) & !(score <= cutoff);
  }

  // Counts the positives, and returns whether any negative is a contender. Few stripes have one.
  OX_INLINE static bool count_and_compare(const Real* scores, const Real* signs,
                                          const Real* cutoffs, int64_t count,
                                          Count* __restrict positives) {
    Count contenders = 0;
    for (int64_t i = 0; i < count; ++i) {
      positives[i] += signs[i] > 0;
      contenders += is_contender(scores[i], signs[i], cutoffs[i]);
    }
    return contenders;
  }

  const Real* write_signs(int64_t first, int64_t count) {
    if (params_.real_labels.data) {
      write_signs<double>(params_.real_labels, first, count);
    } else {
      write_signs<int64_t>(params_.integer_labels, first, count);
    }
    return gradient_ + first;
  }

  template <class Label, class Array>
  OX_INLINE void write_signs(Array array, int64_t first, int64_t count) {
    constexpr int64_t kAtOnce = 1024;
    const Label ignore_index = params_.ignore_index;
    for (const int64_t end = first + count; first < end; first += kAtOnce) {
      Label spare[kAtOnce];
      const int64_t some = std::min(kAtOnce, end - first);
      const Label* labels = read(array, first, some, spare);
      Real* __restrict signs = gradient_ + first;
      for (int64_t i = 0; i < some; ++i) signs[i] = sign_of<Real>(labels[i], ignore_index);
    }
  }

  static double threshold(const Shortlists<Real>& top, int64_t task) {
    double sum = 0;
    for (int64_t i = 0; i < top.size(task); ++i) {
      check_interrupt_at(i);
      sum += top.entries(task)[i].score;
    }
    return sum / top.size(task);
  }

  // Chunks are the same for any number of threads, and so are their sums.
  std::vector<Hinges> sum_all_hinges() {
    const int64_t chunk_rows =
        round_up(std::max(kScoresPerChunk / tasks_, kLeastChunkRows), stripe_rows_);
    const int64_t chunks = ceil_div(params_.rows, chunk_rows);
    std::vector<Hinges> hinges(chunks * tasks_);
    threads_.for_each(chunks, [&](int64_t chunk) {
      const int64_t begin = chunk * chunk_rows, end = std::min(begin + chunk_rows, params_.rows);
      sum_hinges(begin * tasks_, end * tasks_, &hinges[chunk * tasks_]);
    });
    for (int64_t first = tasks_; first < chunks * tasks_; first += tasks_) {
      for (int64_t task = 0; task < tasks_; ++task) {
        hinges[task].sum += hinges[first + task].sum;
        hinges[task].active += hinges[first + task].active;
      }
    }
    return hinges;
  }

  void sum_hinges(int64_t begin, int64_t end, Hinges* hinges) {
    Buffer<Real> spare(stripe_);
    std::vector<double> sums(stripe_);
    std::vector<Count> active(stripe_);
    for (int64_t first = begin; first < end; first += stripe_) {
      const int64_t count = std::min(stripe_, end - first);
      add_stripe(read(params_.scores, first, count, spare.data()), count, gradient_ + first,
                 sums.data(), active.data());
    }
    for (int64_t first = 0; first < stripe_; first += tasks_) {
      for (int64_t task = 0; task < tasks_; ++task) {
        hinges[task].sum += sums[first + task];
        hinges[task].active += active[first + task];
      }
    }
  }

  // Replaces the signs by the gradient, which for the top negatives is not yet known.
  void add_stripe(const Real* scores, int64_t count, Real* __restrict signs,
                  double* __restrict sums, Count* __restrict active) const {
    const double* limits = limits_.data();
    const Real* gradients = positive_gradients_.data();
    for (int64_t i = 0; i < count; ++i) {
      const double gap = limits[i] - scores[i];
      const Real gradient = gradients[i];
      const bool pushed = (signs[i] > 0) & is_active(gap);
      sums[i] += pushed ? gap : 0;
      active[i] += pushed;
      signs[i] = pushed ? gradient : 0;
    }
  }

  const Params& params_;
  const int64_t tasks_;
  const Threads threads_;
  const int64_t stripe_rows_, stripe_;
  Real* const gradient_;
  std::vector<double> limits_;            // margin + θ
  std::vector<Real> positive_gradients_;  // of an active one; 0 in a task with one class
};

}  // namespace

void run(const Params& params, const Threads& threads) {
  const auto run_in = [&](auto zero) {
    using Real = decltype(zero);
    *static_cast<Real*>(params.loss) = zero;
    if (params.rows > 0 && params.tasks > 0) Loss<Real>(params, threads).run();
  };
  params.scores.type == DType::Float64 ? run_in(0.0) : run_in(0.0f);
}

}  // namespace ordinal_ext::pos_at_top_loss::OX_ISA
OX_END_TARGET
