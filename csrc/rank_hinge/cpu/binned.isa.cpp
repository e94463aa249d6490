// The hinge without a full sort: one counting sort, by rank and by a coarse bin of the score,
// leaves each bucket nearly in order, which is all that tiles.h needs. Bins decide the speed alone.
#include <atomic>
#include <cmath>
#include <numeric>
#include <utility>
#include <vector>

#include "common/buffer.h"
#include "isa/arrays.h"
#include "rank_hinge/cpu/bucket.h"
#include "rank_hinge/cpu/methods.h"
#include "rank_hinge/cpu/tiles.h"

OX_BEGIN_TARGET
namespace ordinal_ext::rank_hinge::OX_ISA {
namespace {

constexpr int64_t kMostScores = 1 << 22;  // beyond, the loss could lose a float's last bits
constexpr int kScoresPerBin = 4;          // on average
constexpr int kMostRuns = 4;              // of the counting sort, since each counts every bin
constexpr int kChunk = 512;               // rows that are converted at once
constexpr int kAtOnce = 8;  // rows that are read before any is written: see radix_sort.h

// A rank's bins are equally wide, and centred on a line through the scores: in a trained model
// these rise with the rank.
struct Bins {
  int32_t count = 1;  // for each rank
  float intercept = 0, slope = 0, per_unit = 0;

  OX_INLINE int32_t of(float score, int32_t rank) const {
    const float bin = (score - (intercept + slope * rank)) * per_unit + 0.5f * count;
    const float last = count - 1;
    return rank * count + int32_t(bin > 0 ? (bin < last ? bin : last) : 0);
  }
};

Bins fit_bins(const Params& params) {
  constexpr int kSamples = 64;
  constexpr float kDeviationsCovered = 8;  // mean absolute ones: a Gaussian's ±3.2σ
  if (params.size < 2 * kBlock * params.num_ranks) return {};

  float scores[kSamples], ranks[kSamples];
  int taken = 0;
  for (int sample = 0; sample < kSamples; ++sample) {
    // Steps of the golden ratio fall in with no period of the rows.
    const int64_t row = uint64_t{sample * 0x9e3779b9u} * params.size >> 32;
    const int64_t rank = params.ranks[row];
    if (rank == params.ignore_index) continue;
    scores[taken] = *read({params.scores, params.dtype}, row, 1, &scores[taken]);
    ranks[taken++] = rank;
  }
  const auto mean = [&](auto term) { return sum_of(taken, term) / std::max(taken, 1); };
  const float mean_rank = mean([&](int i) { return ranks[i]; });
  const float mean_score = mean([&](int i) { return scores[i]; });
  const float variance = mean([&](int i) { return (ranks[i] - mean_rank) * ranks[i]; });
  const float covariance =
      mean([&](int i) { return (ranks[i] - mean_rank) * (scores[i] - mean_score); });

  Bins bins;
  bins.count = params.size / params.num_ranks / kScoresPerBin;
  bins.slope = variance > 0 ? covariance / variance : 0;
  bins.intercept = mean_score - bins.slope * mean_rank;
  const float deviation =
      mean([&](int i) { return std::abs(scores[i] - bins.intercept - bins.slope * ranks[i]); });
  bins.per_unit = bins.count / (kDeviationsCovered * deviation);
  return bins;
}

class BinnedHinge {
 public:
  BinnedHinge(const Params& params, const Threads& threads)
      : params_(params),
        threads_(threads),
        bins_(fit_bins(params)),
        ignored_bin_(bins_.count * params.num_ranks),
        runs_(std::min<int64_t>(threads.count, kMostRuns)),
        stride_(round_up(ignored_bin_ + 1, kBlock)) {
    // The allocator keeps one large block for the next call, where it would unmap several.
    const int64_t slots = round_up(params.size, kBlock) + kBlock * params.num_ranks;
    int32_t* next = memory_.reserve(4 * slots + runs_ * stride_ + 2 * slots / kBlock);
    const auto take = [&](int64_t words) { return std::exchange(next, next + words); };
    places_ = take(slots);
    table_ = reinterpret_cast<float*>(take(slots));
    above_ = take(slots);
    below_ = take(slots);
    cursors_ = take(runs_ * stride_);
    extents_ = reinterpret_cast<Extent*>(next);
  }

  bool run() {
    threads_.for_each(runs_, [&](int64_t run) { count_bins(run); });
    if (declined_) return false;
    lay_out_buckets();
    threads_.for_each(runs_, [&](int64_t run) { fill_table(run); });

    const double divisor = link_buckets(params_, buckets_);
    const int64_t buckets = buckets_.size();
    std::vector<double> losses(buckets);
    threads_.for_each(buckets, [&](int64_t b) { prepare(buckets_[b]); });
    threads_.for_each(buckets, [&](int64_t b) {
      if (!buckets_[b].partners_above || declined_) return;
      const std::optional<double> loss =
          pair_in_tiles(params_.margin, side(buckets_[b], above_), side(buckets_[b + 1], below_));
      if (!loss) declined_ = true;
      losses[b] = loss.value_or(0);
    });
    if (declined_) return false;

    threads_.for_each(buckets, [&](int64_t b) { replace_by_gradient(buckets_[b], divisor); });
    threads_.for_each(threads_.count, [&](int64_t part) { gather_gradient(part); });
    *static_cast<float*>(params_.loss) =
        std::accumulate(losses.begin(), losses.end(), 0.0) / divisor;
    return true;
  }

 private:
  // Calls body(begin, count) for each chunk of the run's rows.
  template <class Body>
  OX_INLINE void for_each_chunk(int64_t run, const Body& body) const {
    const int64_t end = part_begin(params_.size, runs_, run + 1);
    for (int64_t begin = part_begin(params_.size, runs_, run); begin < end; begin += kChunk)
      body(begin, int(std::min<int64_t>(kChunk, end - begin)));
  }

  // Returns whether every row is ignored, or else has a rank in range and a finite score.
  bool find_bins(int64_t begin, int count, int32_t* __restrict found) const {
    float spare_scores[kChunk];
    int64_t spare_ranks[kChunk];
    const float* scores = read({params_.scores, params_.dtype}, begin, count, spare_scores);
    const int64_t* ranks = read(params_.ranks, begin, count, spare_ranks);
    const int64_t num_ranks = params_.num_ranks, ignore_index = params_.ignore_index;
    int64_t bad_ranks = 0;
    for (int i = 0; i < count; ++i) {
      const bool in_range = (ranks[i] >= 0) & (ranks[i] < num_ranks);
      const bool ignored = ranks[i] == ignore_index;
      bad_ranks += !in_range & !ignored;
      found[i] = (in_range & !ignored) ? ranks[i] : num_ranks;
    }
    const Bins bins = bins_;
    const int32_t ignored_bin = ignored_bin_;
    int32_t bad_scores = 0;
    for (int i = 0; i < count; ++i) {
      const int32_t bin = bins.of(scores[i], found[i]);
      bad_scores += (bin < ignored_bin) & !(std::abs(scores[i]) < INFINITY);
      found[i] = bin < ignored_bin ? bin : ignored_bin;
    }
    return !bad_ranks && !bad_scores;
  }

  void count_bins(int64_t run) {
    int32_t* counts = cursors_ + run * stride_;
    std::fill_n(counts, stride_, 0);
    for_each_chunk(run, [&](int64_t begin, int count) {
      int32_t* bins = places_ + begin;
      if (!find_bins(begin, count, bins)) declined_ = true;
      int i = 0;
      for (; i + kAtOnce <= count; i += kAtOnce) {
        int32_t some[kAtOnce];
        for (int j = 0; j < kAtOnce; ++j) some[j] = bins[i + j];
        for (int j = 0; j < kAtOnce; ++j) ++counts[some[j]];
      }
      for (; i < count; ++i) ++counts[bins[i]];
    });
  }

  // Turns the counts into cursors. Each bucket begins a block.
  void lay_out_buckets() {
    int32_t* cursors = cursors_;
    const int64_t stride = stride_, end_of_runs = runs_ * stride;
    int32_t end = 0;
    for (int64_t rank = 0; rank <= params_.num_ranks; ++rank) {
      const int32_t begin = end = round_up(end, kBlock);
      const int64_t last = std::min((rank + 1) * bins_.count - 1, ignored_bin_);
      for (int64_t bin = rank * bins_.count; bin <= last; ++bin) {
        end += std::exchange(cursors[bin], end);
        for (int64_t i = bin + stride; i < end_of_runs; i += stride)
          end += std::exchange(cursors[i], end);
      }
      if (end > begin) buckets_.push_back({rank, begin, end});
    }
  }

  void fill_table(int64_t run) {
    int32_t* cursors = cursors_ + run * stride_;
    float* table = table_;
    for_each_chunk(run, [&](int64_t begin, int count) {
      float spare[kChunk];
      const float* scores = read({params_.scores, params_.dtype}, begin, count, spare);
      int32_t* places = places_ + begin;
      int i = 0;
      for (; i + kAtOnce <= count; i += kAtOnce) {
        int32_t some[kAtOnce];
        float values[kAtOnce];
        for (int j = 0; j < kAtOnce; ++j) some[j] = places[i + j], values[j] = scores[i + j];
        for (int j = 0; j < kAtOnce; ++j) some[j] = cursors[some[j]]++;
        for (int j = 0; j < kAtOnce; ++j) table[places[i + j] = some[j]] = values[j];
      }
      for (; i < count; ++i) table[places[i] = cursors[places[i]]++] = scores[i];
    });
  }

  void prepare(const Bucket& bucket) {
    const int64_t filled = round_up(bucket.size(), kBlock);
    std::fill(table_ + bucket.end, table_ + bucket.begin + filled, NAN);
    std::fill_n(above_ + bucket.begin, filled, 0);
    std::fill_n(below_ + bucket.begin, filled, 0);
    find_extents(table_ + bucket.begin, filled / kBlock, extents_ + bucket.begin / kBlock);
  }

  Side side(const Bucket& bucket, int32_t* partners) const {
    return {bucket.size(), table_ + bucket.begin, extents_ + bucket.begin / kBlock,
            partners + bucket.begin};
  }

  void replace_by_gradient(const Bucket bucket, double divisor) {
    for (int64_t i = bucket.begin; i < bucket.end; ++i)
      table_[i] = (above_[i] - below_[i]) / divisor;
  }

  void gather_gradient(int64_t part) {
    float* __restrict gradient = static_cast<float*>(params_.gradient);
    const int64_t end = part_begin(params_.size, threads_.count, part + 1);
    for (int64_t row = part_begin(params_.size, threads_.count, part); row < end; ++row)
      gradient[row] = table_[places_[row]];
  }

  const Params& params_;
  const Threads& threads_;
  const Bins bins_;
  const int64_t ignored_bin_, runs_, stride_;
  std::atomic<bool> declined_{false};
  std::vector<Bucket> buckets_;

  Buffer<int32_t> memory_;
  int32_t* places_;          // each row's bin, and then its place in the table
  float* table_;             // the scores, bin after bin
  int32_t *above_, *below_;  // their active partners in the next and previous bucket
  int32_t* cursors_;         // for each run and bin
  Extent* extents_;          // for each block of the table
};

}  // namespace

bool run_binned(const Params& params, const Threads& threads) {
  // Every rank takes up a block, which is wasted on a rank with a score or none.
  const bool few_ranks = params.num_ranks <= std::max<int64_t>(256, params.size / 2);
  return !params.aligned && params.dtype != DType::Float64 && params.size <= kMostScores &&
         few_ranks && BinnedHinge(params, threads).run();
}

}  // namespace ordinal_ext::rank_hinge::OX_ISA
OX_END_TARGET
