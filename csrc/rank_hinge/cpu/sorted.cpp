// The hinge of any input: bucket the scores by rank, sort each bucket, and merge neighbours.
#include <cmath>
#include <limits>
#include <vector>

#include "common/check.h"
#include "common/interrupt.h"
#include "rank_hinge/cpu/bucket.h"
#include "rank_hinge/cpu/methods.h"
#include "rank_hinge/cpu/radix_sort.h"

namespace ordinal_ext::rank_hinge {
namespace {

// `Index` holds any position, and so any count of partners.
template <class Real, class Index>
class Hinge {
 public:
  Hinge(const Params& params, const Threads& threads)
      : params_(params),
        threads_(threads),
        gradient_(static_cast<Real*>(params.gradient)),
        entries_(params.size),
        above_(params.size),
        below_(params.size) {}

  template <class Stored>
  void run(const Stored* scores) {
    if (params_.ranks.type == IntType::Int64) {
      fill_buckets(scores, static_cast<const int64_t*>(params_.ranks.data));
    } else {
      fill_buckets(scores, params_.ranks);
    }
    const double divisor = link_buckets(params_, buckets_);
    if (!params_.aligned) sort_buckets();

    const int64_t buckets = buckets_.size();
    std::vector<double> losses(buckets);
    threads_.share(buckets, [&](TaskQueue& queue) {
      Buffer<uint64_t> scratch;
      for (int64_t b; queue.pop(b);) {
        if (!buckets_[b].partners_above) continue;
        const Bucket &low = buckets_[b], &high = buckets_[b + 1];
        losses[b] = params_.aligned ? pair_aligned(low, high) : pair_sorted(low, high, scratch);
      }
    });
    threads_.for_each(buckets, [&](int64_t b) {
      if (!write_gradient(buckets_[b], divisor)) losses[b] = kNaN;
    });
    double loss = 0;
    for (const double part : losses) loss += part;
    *static_cast<Real*>(params_.loss) = loss / divisor;
  }

 private:
  using Scored = Entry<Real, Index>;
  static constexpr Real kNaN = std::numeric_limits<Real>::quiet_NaN();

  // A stable counting sort, over one run of the input per thread.
  template <class Stored, class Ranks>
  void fill_buckets(const Stored* scores, Ranks ranks) {
    const int64_t size = params_.size, num_ranks = params_.num_ranks,
                  ignore_index = params_.ignore_index;
    const int64_t ignored = num_ranks, invalid = num_ranks + 1;  // two more bins
    const auto bin_at = [=](int64_t i) -> int64_t {
      const int64_t rank = ranks[i];
      return rank == ignore_index ? ignored : uint64_t(rank) < uint64_t(num_ranks) ? rank : invalid;
    };
    const int64_t runs = threads_.count, stride = round_up(invalid + 1, kCacheLine);
    std::vector<Index> cursors(runs * stride);
    threads_.for_each(runs, [&](int64_t run) {
      Index* counts = &cursors[run * stride];
      const int64_t begin = part_begin(size, runs, run), end = part_begin(size, runs, run + 1);
      in_batches(begin, end, bin_at, [=](int64_t bin) { ++counts[bin]; });
    });

    int64_t total = 0;
    for (int64_t bin = 0; bin <= ignored; ++bin) {
      const int64_t begin = total;
      for (int64_t run = 0; run < runs; ++run)
        total += std::exchange(cursors[run * stride + bin], total);
      if (total > begin) buckets_.push_back({bin, begin, total});
    }
    if (total < size) {
      int64_t i = 0;
      while (bin_at(i) != invalid) check_interrupt_at(++i);
      fail("ranks holds ", ranks[i], " at position ", i, ", but with num_ranks=", num_ranks,
           " each must be in the range 0..", num_ranks - 1, " or be ignore_index (", ignore_index,
           ")");
    }

    const auto entry_at = [=](int64_t i) { return Scored{key_of(Real(scores[i])), Index(i)}; };
    threads_.for_each(runs, [&](int64_t run) {
      const int64_t begin = part_begin(size, runs, run), end = part_begin(size, runs, run + 1);
      scatter(begin, end, &cursors[run * stride], entries_.data(), entry_at, bin_at);
    });
  }

  void sort_buckets() {
    threads_.share(buckets_.size(), [&](TaskQueue& queue) {
      Buffer<Scored> spare;
      for (int64_t b; queue.pop(b);) {
        const Bucket& bucket = buckets_[b];
        if (!bucket.partners_above && !bucket.partners_below) continue;
        sort_by_score(&entries_[bucket.begin], bucket.size(), spare);
      }
    });
  }

  // Each pairing counts the active partners of the two buckets' scores, and returns the loss.
  double pair_aligned(const Bucket& low, const Bucket& high) {
    clear(&above_[low.begin], low.size());
    clear(&below_[high.begin], high.size());
    double loss = 0;
    for (int64_t i = low.begin, j = high.begin; i < low.end && j < high.end; ++i, ++j) {
      check_interrupt_at(i);
      const double lower = entries_[i].score(), higher = entries_[j].score();
      const bool active =
          std::isfinite(lower) && std::isfinite(higher) && is_active(params_.margin, lower, higher);
      above_[i] = below_[j] = active;
      loss += active ? params_.margin + lower - higher : 0;
    }
    return loss;
  }

  // An active pair is the interval from its high score up to its low score plus the margin. One
  // sweep over those ends adds each gap times the intervals that cover it. No term is negative, so
  // nothing cancels, however far the scores are from zero.
  double pair_sorted(const Bucket& low_bucket, const Bucket& high_bucket,
                     Buffer<uint64_t>& scratch) {
    const Bucket low = finite_part(low_bucket), high = finite_part(high_bucket);
    const int64_t lows = low.size(), highs = high.size();
    // Each step of the sweep waits for the last comparison, so the ends are laid out as integers.
    uint64_t *closings = scratch.reserve(lows + highs), *openings = closings + lows;
    list_ends(low, params_.margin, closings);
    list_ends(high, 0, openings);
    Index *above = above_.data() + low.begin, *below = below_.data() + high.begin;

    int64_t i = highs ? std::upper_bound(closings, closings + lows, openings[0]) - closings : lows,
            j = 0;
    clear(above, i);
    double loss = 0, swept = highs ? value_of<double>(openings[0]) : 0;
    const auto sweep_to = [&](uint64_t key) {
      const double end = value_of<double>(key);
      loss += (end > swept ? end - swept : 0) * (double(j) * double(lows - i));
      swept = end;
    };
    while (i < lows && j < highs) {
      check_interrupt_at(i + j);
      const uint64_t closing = closings[i], opening = openings[j];
      sweep_to(std::min(closing, opening));
      // The last store to each count is the right one, so the loop needs no branch.
      above[i] = j;
      below[j] = lows - i;
      j += opening < closing;
      i += opening >= closing;
    }
    for (; i < lows; ++i) {
      check_interrupt_at(i);
      sweep_to(closings[i]);
      above[i] = highs;
    }
    clear(below + j, highs - j);
    return loss;
  }

  // An end opens before another closes exactly when their pair is_active(). Adding 0 makes -0 into
  // 0.
  void list_ends(const Bucket& bucket, double shift, uint64_t* keys) const {
    const Scored* entries = entries_.data() + bucket.begin;
    in_chunks(bucket.size(), [=](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) keys[i] = key_of(shift + entries[i].score());
    });
  }

  static void clear(Index* counts, int64_t size) {
    in_chunks(size,
              [=](int64_t begin, int64_t end) { std::fill(counts + begin, counts + end, 0); });
  }

  Bucket finite_part(Bucket sorted) const {
    while (sorted.size() && !std::isfinite(entries_[sorted.begin].score())) ++sorted.begin;
    while (sorted.size() && !std::isfinite(entries_[sorted.end - 1].score())) --sorted.end;
    return sorted;
  }

  // Returns whether every score that has a partner is finite.
  bool write_gradient(const Bucket& bucket, double divisor) {
    const int64_t partners = std::max(bucket.partners_above, bucket.partners_below);
    const int64_t paired_end = params_.aligned || !partners ? bucket.begin + partners : bucket.end;
    bool finite = true;
    for (int64_t i = bucket.begin; i < bucket.end; ++i) {
      check_interrupt_at(i);
      Real& gradient = gradient_[entries_[i].position];
      if (std::isfinite(entries_[i].score())) {
        const int64_t above = bucket.partners_above ? above_[i] : 0;
        const int64_t below = bucket.partners_below ? below_[i] : 0;
        gradient = (above - below) / divisor;
      } else {
        gradient = i < paired_end ? kNaN : 0;
        finite &= i >= paired_end;
      }
    }
    return finite;
  }

  const Params& params_;
  const Threads& threads_;
  Real* const gradient_;
  Buffer<Scored> entries_;
  Buffer<Index> above_, below_;  // each entry's active partners in the next and previous bucket
  std::vector<Bucket> buckets_;
};

}  // namespace

void run_sorted(const Params& params, const Threads& threads) {
  with_type(params.dtype, [&](auto type) {
    using Stored = decltype(type);
    const auto* scores = static_cast<const Stored*>(params.scores);
    if (params.size <= UINT32_MAX) {
      Hinge<RealOf<Stored>, uint32_t>(params, threads).run(scores);
    } else {
      Hinge<RealOf<Stored>, uint64_t>(params, threads).run(scores);
    }
  });
}

}  // namespace ordinal_ext::rank_hinge
