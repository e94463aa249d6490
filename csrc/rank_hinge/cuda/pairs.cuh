// Counts each score's partners by binary search, once the scores are in order.
#pragma once

#include <cmath>

#include "common/cuda/arrays.cuh"
#include "common/cuda/intrinsics.cuh"
#include "common/cuda/scan.cuh"
#include "common/cuda/search.cuh"
#include "rank_hinge/params.h"

namespace ordinal_ext::cuda {

using HingeParams = rank_hinge::Params;

// A key holds a score's rank in its upper half.
inline constexpr int kRankShift = 32;

__device__ __forceinline__ bool is_ranked(const HingeParams& params, int64_t rank) {
  return 0 <= rank && rank < params.num_ranks && rank != params.ignore_index;
}

// Any other row takes the rank `num_ranks`, which sorts last and pairs with nothing.
__device__ __forceinline__ uint64_t rank_key(const HingeParams& params, int64_t row) {
  const int64_t rank = params.ranks[row];
  return static_cast<uint64_t>(is_ranked(params, rank) ? rank : params.num_ranks) << kRankShift;
}

__device__ __forceinline__ void check_rank(const HingeParams& params, int64_t row) {
  const int64_t rank = params.ranks[row];
  if (is_ranked(params, rank) || rank == params.ignore_index) return;
  reject(
      "ranks holds %lld at position %lld, but with num_ranks=%lld each must be in the range "
      "0..%lld or be ignore_index (%lld)\n",
      rank, row, params.num_ranks, params.num_ranks - 1, params.ignore_index);
}

// Whatever is not finite becomes +infinity, so that it sorts to the end of its rank.
template <class Real>
__device__ __forceinline__ Real load_score(const HingeParams& params, int64_t row) {
  const Real score = load_as<Real>({params.scores, params.dtype}, row);
  return std::isfinite(score) ? score : Real(INFINITY);
}

struct HingeTotals {
  double loss;
  double pairs;

  __device__ __forceinline__ HingeTotals over_block(BlockScan<double>& scan) const {
    return {scan.sum(loss), scan.sum(pairs)};
  }

  __device__ __forceinline__ double divisor(const HingeParams& params) const {
    return params.mean && pairs > 0 ? pairs : 1;
  }
};

// One thread's walk over scores that are sorted by rank, and within a rank by value, or by row if
// the pairs are aligned.
template <class Real>
class PairCounter {
 public:
  __device__ __forceinline__ PairCounter(const HingeParams& params, const uint64_t* keys,
                                         const Real* scores)
      : params_(params), keys_(keys), scores_(scores) {}

  // Returns the unscaled gradient at `position`, which must grow from call to call, and adds that
  // score's share to the totals.
  __device__ __forceinline__ double visit(int64_t position) {
    if (position >= own_end_) find_buckets(position);
    return params_.aligned ? pair_aligned(position) : pair_all(position);
  }

  HingeTotals totals{};

 private:
  __device__ __forceinline__ int64_t rank_at(int64_t i) const { return keys_[i] >> kRankShift; }

  __device__ __forceinline__ int64_t bucket_begin(int64_t member) const {
    const int64_t rank = rank_at(member);
    return partition_point(0, member, [&](int64_t i) { return rank_at(i) < rank; });
  }

  __device__ __forceinline__ int64_t bucket_end(int64_t member) const {
    const int64_t rank = rank_at(member);
    return partition_point(member + 1, params_.size, [&](int64_t i) { return rank_at(i) == rank; });
  }

  // Whether the buckets that meet at `border` are paired.
  __device__ __forceinline__ bool pairs_across(int64_t border) const {
    if (border == 0 || border == params_.size || rank_at(border) == params_.num_ranks) return false;
    return params_.bridge_gaps || rank_at(border) == rank_at(border - 1) + 1;
  }

  __device__ __forceinline__ void find_buckets(int64_t position) {
    own_begin_ = bucket_begin(position);
    own_end_ = bucket_end(position);
    below_begin_ = pairs_across(own_begin_) ? bucket_begin(own_begin_ - 1) : own_begin_;
    above_end_ = pairs_across(own_end_) ? bucket_end(own_end_) : own_end_;
  }

  __device__ __forceinline__ bool is_active(double low, double high) const {
    return low < INFINITY && rank_hinge::is_active(params_.margin, low, high);
  }

  __device__ __forceinline__ double unless_finite(bool has_partner) {
    if (has_partner) totals.loss = NAN;
    return has_partner ? NAN : 0;
  }

  __device__ __forceinline__ double pair_aligned(int64_t position) {
    const double score = scores_[position];
    const int64_t low = below_begin_ + position - own_begin_;
    const int64_t high = own_end_ + position - own_begin_;
    const bool has_low = low < own_begin_, has_high = high < above_end_;
    totals.pairs += has_high;
    if (score == INFINITY) return unless_finite(has_low || has_high);

    const bool above = has_high && is_active(score, scores_[high]);
    const bool below = has_low && is_active(scores_[low], score);
    if (above) totals.loss += params_.margin + score - scores_[high];
    return above - below;
  }

  // As on the CPU, an active pair is the interval from its high score up to its low score plus the
  // margin. Each end adds the gap to the next end, times the intervals that cover that gap. No term
  // is negative, so nothing cancels.
  __device__ __forceinline__ double pair_all(int64_t position) {
    const double score = scores_[position], margin = params_.margin;
    totals.pairs += above_end_ - own_end_;
    if (score == INFINITY) return unless_finite(below_begin_ < own_begin_ || own_end_ < above_end_);
    const double next_score = position + 1 < own_end_ ? scores_[position + 1] : INFINITY;

    const int64_t high = partition_point(own_end_, above_end_,
                                         [&](int64_t i) { return is_active(score, scores_[i]); });
    const double above = high - own_end_;
    if (above > 0 && next_score < INFINITY) {
      const double next_high = high < above_end_ ? scores_[high] : INFINITY;
      const double next = fmin(margin + next_score, next_high);
      totals.loss += (next - (margin + score)) * (above * (own_end_ - position - 1));
    }

    const int64_t lows_end = finite_end(below_begin_, own_begin_);
    const int64_t low = partition_point(below_begin_, lows_end,
                                        [&](int64_t i) { return !is_active(scores_[i], score); });
    const double below = lows_end - low;
    if (below > 0) {
      const double next = fmin(next_score, margin + scores_[low]);
      totals.loss += (next - score) * (below * (position + 1 - own_begin_));
    }
    return above - below;
  }

  __device__ __forceinline__ int64_t finite_end(int64_t begin, int64_t end) const {
    if (begin == end || scores_[end - 1] < INFINITY) return end;
    return partition_point(begin, end, [&](int64_t i) { return scores_[i] < INFINITY; });
  }

  const HingeParams& params_;
  const uint64_t* keys_;
  const Real* scores_;
  // The bucket of the last position visited, between those it pairs with, which may be empty.
  int64_t below_begin_ = 0, own_begin_ = 0, own_end_ = 0, above_end_ = 0;
};

}  // namespace ordinal_ext::cuda
