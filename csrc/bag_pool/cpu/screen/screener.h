// Screening: bound every response in integers, and compute in float only those that could win.
#pragma once

#include <algorithm>
#include <optional>
#include <vector>

#include "bag_pool/cpu/screen/filters.h"
#include "bag_pool/cpu/screen/incumbents.h"
#include "bag_pool/cpu/screen/policy.h"
#include "bag_pool/cpu/screen/rows.h"
#include "bag_pool/cpu/screen/survivors.h"
#include "bag_pool/cpu/windows.h"

OX_BEGIN_TARGET
namespace ordinal_ext::bag_pool::OX_ISA {

// One thread's scratch space.
class Screener {
 public:
  Screener(const Blocking& blocking, const ScreenPolicy& policy, Pooler<float>& pooler,
           Maxima<float>& maxima)
      : depth_(blocking.work.depth),
        policy_(policy),
        pooler_(pooler),
        maxima_(maxima),
        rows_(blocking, pooler, depth_),
        products_(round_up(blocking.windows, kBatchSize) * kScreenPanel),
        incumbents_(blocking, pooler, maxima, depth_),
        survivors_(blocking.windows, blocking.segments) {
    for (int product = 0; product < policy.products(); ++product)
      filters_.emplace_back(policy.kernels(product), pooler, depth_);
  }

  // Call it whenever the pooler takes other filters.
  void forget_filters() {
    policy_.take_filters(pooler_.filter_count());
    for (QuantisedFilters& filters : filters_) filters.forget();
  }

  // Pools a block with the pooler's filters, for as long as screening pays. Returns how many
  // filters are then done.
  int64_t pool(const Block& block, BlockWindows<float>& windows, Lookahead& ahead) {
    if (block.skipped == 0) rows_.forget_centre();
    int64_t done = 0;
    for (int product = 0; product < policy_.products() && done < pooler_.filter_count();
         ++product) {
      if (!policy_.tries(product, block)) continue;
      const bool in_range = windows.visit([&](const auto* stored) {
        const int64_t left = pooler_.filter_count() - done;
        if (!quantise_rows(policy_.kernels(product), block, stored, left, ahead)) return false;
        done = pool_panels(product, block, stored, windows, done, ahead);
        return true;
      });
      if (!in_range) break;
    }
    return done;
  }

  ScreenCounts counts;

 private:
  static constexpr float kBriefCost = 0.2f;

  // Also spreads the lookahead over the block's work. Fetching slows quantising down, so that takes
  // a share only where the products are too brief for all of it.
  template <class Stored>
  bool quantise_rows(const ScreenKernels& kernels, const Block& block,
                     const Window<Stored>* windows, int64_t filters, Lookahead& ahead) {
    const int64_t width = words_in(depth_, kernels.bits), panels = ceil_div(filters, kScreenPanel);
    const int64_t steps = panels * round_up(block.windows, kTileRows) * width / kernels.step;
    const bool brief = filters <= kFewFilters || kernels.cost < kBriefCost;
    ahead.spread_over(steps + (brief ? quantising_steps(block.windows, width) : 0));
    Lookahead nothing;
    return rows_.quantise(kernels, block, windows, brief ? ahead : nothing);
  }

  // Goes on from filter `first` until too many panels prune too little, and returns where.
  template <class Stored>
  int64_t pool_panels(int product, const Block& block, const Window<Stored>* windows,
                      BlockWindows<float>& plain, int64_t first, Lookahead& ahead) {
    const int64_t end = pooler_.filter_count();
    // The first blocks of a long segment meet the lowest thresholds, and are repaid by the later.
    const bool early = !block.ends_segments() && block.skipped < block.segments[0].count / 8;
    const float max_share = early ? policy_.dense_share() : policy_.max_share(product, block);
    int64_t surplus = 0;  // panels that pruned well, less those that did not
    for (; first < end && surplus > -2; first += kScreenPanel) {
      const int64_t filters = std::min<int64_t>(kScreenPanel, end - first);
      const int64_t responses = block.windows * filters;
      const std::optional<int64_t> in_float =
          screen_panel(product, block, windows, first, filters, ahead);
      if (Lookahead nothing; !in_float)
        pooler_.pool(plain.reals(), block.windows, first, first + filters, nothing);
      surplus = std::min<int64_t>(
          surplus + (in_float.value_or(responses) <= max_share * responses ? 1 : -1), 8);
    }
    policy_.report(product, surplus >= 0);
    return std::min(first, end);
  }

  // Returns how many responses it computed in float; or nothing, if the panel is left to the plain
  // kernel.
  template <class Stored>
  std::optional<int64_t> screen_panel(int product, const Block& block,
                                      const Window<Stored>* windows, int64_t first, int filters,
                                      Lookahead& ahead) {
    const PanelTerms* terms = filters_[product].terms(first);
    if (!terms) return {};
    const ScreenKernels& kernels = policy_.kernels(product);
    kernels.multiply_for(filters)(rows_.words(), block.windows, words_in(depth_, kernels.bits),
                                  filters_[product].words(first), terms->start, products_.data(),
                                  ahead);
    survivors_.clear();
    for (int lane = 0; lane < filters; lane += kStrip)
      find_survivors(block, windows, *terms, first, lane, std::min(kStrip, filters - lane));

    const int64_t responses = block.windows * filters;
    counts.screened += responses;
    if (survivors_.count() >= policy_.dense_share() * responses) {
      counts.recomputed += responses;
      if (has_incumbents(block)) maxima_.clear(block.segments.size(), first, kScreenPanel);
      return {};
    }
    pooler_.pool_finite_pairs(windows, survivors_.list(), survivors_.count());
    const int64_t in_float =
        survivors_.count() + has_incumbents(block) * block.segments.size() * filters;
    counts.recomputed += in_float;
    return in_float;
  }

  bool has_incumbents(const Block& block) const { return maxima_.top == 1 && block.skipped == 0; }

  // For the strip of `filters` at `lane` of the panel at `first`.
  template <class Stored>
  [[gnu::noinline]] void find_survivors(const Block& block, const Window<Stored>* windows,
                                        const PanelTerms& terms, int64_t first, int lane,
                                        int filters) {
    // A shallow segment stays in the L1 cache while its pairs are computed. Otherwise a filter can,
    // if it meets all segments in turn; but insertion among several places goes by segment.
    const bool by_segment = depth_ < kShallow || maxima_.top > 1;
    const StripProducts strip(products_.data(), rows_.terms(), terms, lane);
    const auto exact = [&](int64_t segment, int64_t place) {
      StripBounds lower;
      OX_UNROLL for (int v = 0; v < kStripVectors; ++v) {
        const int own = lane + v * kLanes<float>;
        const float* highest = maxima_.places(maxima_.slot_of(segment), first + own).values;
        lower.vectors[v] =
            rows_.lower_bounds(segment, load(highest + place * kLanes<float>), terms, first, own);
      }
      return lower;
    };
    if (has_incumbents(block)) incumbents_.find(block, windows, strip, first + lane, filters);
    for (int32_t p = 0, begin = 0, end; begin < block.windows; ++p, begin = end) {
      end = begin + block.windows_of(block.segments[p]);
      if (has_incumbents(block)) {
        survivors_.mark(strip, begin, end,
                        rows_.is_centred(p) ? incumbents_.lower_bounds(p) : exact(p, 0));
      } else if (!policy_.sorts_bounds(block)) {
        strip.bound(begin, end);
        survivors_.mark(strip, begin, end, exact(p, maxima_.top - 1));
      } else {
        Thresholds thresholds(maxima_.top);
        for (int64_t place = 0; place < maxima_.top && block.skipped > 0; ++place)
          thresholds.places[place] = exact(p, place);
        strip.bound(begin, end, thresholds);
        survivors_.mark(strip, begin, end, thresholds.last());
      }
      if (by_segment || end == block.windows) survivors_.collect(first + lane, filters);
    }
  }

  const int64_t depth_;
  ScreenPolicy policy_;
  Pooler<float>& pooler_;
  Maxima<float>& maxima_;
  std::vector<QuantisedFilters> filters_;  // for each product

  QuantisedRows rows_;
  Buffer<int32_t> products_;
  Incumbents incumbents_;
  Survivors survivors_;
};

}  // namespace ordinal_ext::bag_pool::OX_ISA
OX_END_TARGET
