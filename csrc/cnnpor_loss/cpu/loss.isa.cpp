// CNNPOR's loss on the CPU: weigh the rows, run the hinge, and then read each logit once.
#include "cnnpor_loss/cpu.h"

#include <algorithm>
#include <numeric>
#include <vector>

#include "cnnpor_loss/cpu/cross_entropy.h"
#include "cnnpor_loss/cpu/transpose.h"
#include "common/buffer.h"
#include "common/check.h"
#include "isa/arrays.h"
#include "rank_hinge/cpu.h"

OX_BEGIN_TARGET
namespace ordinal_ext::cnnpor_loss::OX_ISA {
namespace {

constexpr int kMostRows = 512;  // of one task
constexpr int64_t kLogitsPerTask = 1 << 14, kLogitsPerThread = 1 << 16;
constexpr int64_t kLogitsPerPanel = 1 << 10;  // which stay in L1 from step to step

// The rows of one task. Tasks are the same for any number of threads, and so are their sums.
struct Rows {
  int64_t begin;
  int count;
  int32_t targets[kMostRows];  // -1 for a row that has no cross-entropy
  double weights[kMostRows];   // 0 for such a row
};

template <class Real>
class Loss {
 public:
  Loss(const Params& params, const Threads& threads)
      : params_(params),
        size_(params.hinge.size),
        grades_(params.hinge.num_ranks),
        task_rows_(std::min<int64_t>(round_up(ceil_div(kLogitsPerTask, grades_), 16), kMostRows)),
        panel_rows_(round_up(ceil_div(kLogitsPerPanel, grades_), kLanes<Real>)),
        threads_(threads) {
    if (!params.class_weight.data) return;
    class_weights_ = read(params.class_weight, 0, grades_, spare_class_weights_.reserve(grades_));
  }

  void run() {
    const Threads team = threads_.limited_to(double(size_) * grades_, kLogitsPerThread);
    std::vector<double> sums(ceil_div(size_, task_rows_));
    const auto total = [&] { return std::accumulate(sums.begin(), sums.end(), 0.0); };

    rank_hinge::Params hinge = params_.hinge;
    Buffer<int64_t> hinge_ranks;
    if (params_.hides_rows_from_hinge()) hinge.ranks = {hinge_ranks.reserve(size_), IntType::Int64};
    team.for_each(sums.size(), [&](int64_t task) {
      Rows rows;
      describe(task, rows, hinge_ranks.data());
      sums[task] = sum_of(rows.count, [&](int64_t i) { return rows.weights[i]; });
    });
    const double divisor = params_.divisor(total());

    rank_hinge::run_on_cpu(hinge, threads_);

    team.share(sums.size(), [&](TaskQueue& queue) {
      Buffer<Real> scratch((kLanes<Real> + panel_rows_) * grades_);
      for (int64_t task; queue.pop(task);) {
        Rows rows;
        describe(task, rows, nullptr);
        sums[task] = classify(rows, divisor, scratch.data());
        weigh_hinge_gradient(rows);
      }
    });
    Real& loss = *static_cast<Real*>(hinge.loss);
    loss = total() / divisor + params_.hinge_weight * loss;
  }

 private:
  // With `hinge_ranks`, this also writes the task's part of those, and checks its sample weights.
  void describe(int64_t task, Rows& __restrict rows, int64_t* __restrict hinge_ranks) const {
    const int64_t begin = rows.begin = task * task_rows_;
    const int count = rows.count = std::min(task_rows_, size_ - begin);
    const int64_t grades = grades_, ignore_index = params_.hinge.ignore_index;
    int64_t spare_ranks[kMostRows];
    const int64_t* ranks = read(params_.hinge.ranks, begin, count, spare_ranks);
    for (int i = 0; i < count; ++i) {
      const bool graded = (ranks[i] >= 0) & (ranks[i] < grades) & (ranks[i] != ignore_index);
      rows.targets[i] = graded ? ranks[i] : -1;
    }
    if (hinge_ranks) std::copy_n(ranks, count, hinge_ranks += begin);

    if (params_.paired) {
      const uint8_t* paired = params_.paired + begin;
      for (int i = 0; i < count; ++i) rows.targets[i] = paired[i] ? -1 : rows.targets[i];
      // A rank that is out of range stays, so that the hinge reports it.
      for (int i = 0; hinge_ranks && i < count; ++i)
        hinge_ranks[i] = rows.targets[i] < 0 ? hinge_ranks[i] : ignore_index;
    }
    if (params_.sample_weight.data) {
      double spare[kMostRows];
      const double* weights = read(params_.sample_weight, begin, count, spare);
      if (hinge_ranks) check_weights(weights, ranks, begin, count);
      for (int i = 0; hinge_ranks && i < count; ++i)
        hinge_ranks[i] = weights[i] == 0 ? ignore_index : hinge_ranks[i];
      for (int i = 0; i < count; ++i) {
        const double weight = weights[i];
        rows.targets[i] = weight == 0 ? -1 : rows.targets[i];
        rows.weights[i] = rows.targets[i] < 0 ? 0 : weight;
      }
    } else {
      for (int i = 0; i < count; ++i) rows.weights[i] = rows.targets[i] < 0 ? 0 : 1;
    }
    for (int i = 0; class_weights_ && i < count; ++i) {
      const double weight = class_weights_[std::max(rows.targets[i], 0)];
      rows.weights[i] *= rows.targets[i] < 0 ? 0 : weight;
    }
  }

  void check_weights(const double* weights, const int64_t* ranks, int64_t begin, int count) const {
    for (int i = 0; i < count; ++i) {
      OX_CHECK(is_valid_weight(weights[i]) || ranks[i] == params_.hinge.ignore_index,
               "sample_weight holds ", weights[i], " at position ", begin + i,
               ", but each must be finite and at least 0");
    }
  }

  // Writes the rows' gradient, and returns the sum of their weighted cross-entropies.
  double classify(const Rows& rows, double divisor, Real* scratch) const {
    constexpr int kRows = kLanes<Real>;
    const int count = rows.count;
    const double scale = 1 / divisor;
    Real targets[kMostRows], weights[kMostRows], entropies[kMostRows];
    for (int i = 0; i < count; ++i) {
      targets[i] = rows.targets[i];
      weights[i] = rows.weights[i] * scale;
    }
    for (int i = count; i % kRows; ++i) targets[i] = -1, weights[i] = 0;
    std::copy_n(weights, count, static_cast<Real*>(params_.row_weights) + rows.begin);

    for (int i = 0; i < count; i += panel_rows_) {
      classify_panel(rows.begin + i, std::min<int64_t>(panel_rows_, count - i), targets + i,
                     weights + i, entropies + i, scratch);
    }
    return sum_of(count, [&](int64_t i) { return rows.weights[i] * entropies[i]; });
  }

  // Each step waits for the one before, so it runs over many vectors of rows, which do not.
  OX_INLINE void classify_panel(int64_t begin, int count, const Real* targets, const Real* weights,
                                Real* entropies, Real* scratch) const {
    constexpr int kRows = kLanes<Real>;
    const int64_t grades = grades_;
    const FloatArray logits = params_.logits;
    Real* gradient = static_cast<Real*>(params_.logit_gradient) + begin * grades;
    Real *spare = scratch, *columns = scratch + kRows * grades;
    Peak<Real> peaks[kMostRows / kRows];
    Vector<Real> totals[kMostRows / kRows];

    for (int i = 0; i < count; i += kRows) {
      const int filled = std::min(kRows, count - i);
      const Real* rows = read(logits, (begin + i) * grades, filled * grades, spare);
      to_columns(rows, filled, grades, columns + i * grades);
      peaks[i / kRows] = find_peak(columns + i * grades, grades, load(targets + i));
    }
    for (int i = 0; i < count; i += kRows)
      totals[i / kRows] = to_odds(columns + i * grades, grades, peaks[i / kRows].highest);
    for (int i = 0; i < count; i += kRows) {
      to_slopes(columns + i * grades, grades, totals[i / kRows], load(targets + i),
                load(weights + i));
      to_rows(columns + i * grades, std::min(kRows, count - i), grades, gradient + i * grades);
    }
    for (int i = 0; i < count; i += kRows) {
      const Vector<Real> entropy = log(totals[i / kRows]) + peaks[i / kRows].above_target;
      store(entropies + i, load(targets + i) < 0 ? Vector<Real>{} : entropy);
    }
  }

  void weigh_hinge_gradient(const Rows& rows) const {
    Real* gradient = static_cast<Real*>(params_.hinge.gradient) + rows.begin;
    const Real weight = params_.hinge_weight;
    for (int i = 0; i < rows.count; ++i) gradient[i] *= weight;
  }

  const Params& params_;
  const int64_t size_, grades_, task_rows_, panel_rows_;
  const Threads& threads_;
  const double* class_weights_ = nullptr;
  Buffer<double> spare_class_weights_;
};

}  // namespace

void run(const Params& params, const Threads& threads) {
  if (params.logits.type == DType::Float64) return Loss<double>(params, threads).run();
  Loss<float>(params, threads).run();
}

}  // namespace ordinal_ext::cnnpor_loss::OX_ISA
OX_END_TARGET
