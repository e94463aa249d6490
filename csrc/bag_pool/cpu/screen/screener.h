// Screening: bound every response in integers, and compute in float only those that could win.
#pragma once

#include <algorithm>
#include <vector>

#include "bag_pool/cpu/screen/filters.h"
#include "bag_pool/cpu/screen/incumbents.h"
#include "bag_pool/cpu/screen/policy.h"
#include "bag_pool/cpu/screen/rows.h"
#include "bag_pool/cpu/screen/survivors.h"

OX_BEGIN_TARGET
namespace ordinal_ext::bag_pool::OX_ISA {

// One thread's scratch space.
class Screener {
 public:
  Screener(const Problem& problem, const Plan& plan, const ScreenPolicy& policy,
           Pooler<float>& pooler, Maxima<float>& maxima)
      : depth_(problem.depth()),
        policy_(policy),
        pooler_(pooler),
        maxima_(maxima),
        rows_(plan, pooler, depth_),
        products_(round_up(plan.block_windows, Batch::kSize) * kScreenPanel),
        incumbents_(plan, pooler, maxima, depth_),
        survivors_(plan.block_windows, plan.block_pieces) {
    for (int product = 0; product < policy.products(); ++product)
      filters_.emplace_back(policy.kernels(product), pooler, depth_);
  }

  void forget_filters() {
    for (QuantisedFilters& filters : filters_) filters.forget();
  }

  // Pools a block with the pooler's filters, for as long as screening pays. Returns how many
  // filters are then done.
  int64_t pool(const Block& block, const Window<float>* windows, Lookahead& ahead) {
    if (block.skipped == 0) rows_.forget_centre();
    int64_t done = 0;
    for (int product = 0; product < policy_.products() && done < pooler_.filter_count();
         ++product) {
      if (!policy_.tries(product, block)) continue;
      if (!quantise_rows(policy_.kernels(product), block, windows, pooler_.filter_count() - done,
                         ahead))
        break;
      done = pool_panels(product, block, windows, done, ahead);
    }
    return done;
  }

  ScreenCounts counts;

 private:
  static constexpr float kBriefCost = 0.2f;

  // Also spreads the lookahead over the block's work. Fetching slows quantising down, so that takes
  // a share only where the products are too brief for all of it.
  bool quantise_rows(const ScreenKernels& kernels, const Block& block, const Window<float>* windows,
                     int64_t filters, Lookahead& ahead) {
    const int64_t width = words_in(depth_, kernels.bits), panels = ceil_div(filters, kScreenPanel);
    const int64_t steps = panels * round_up(block.windows, kTileRows) * width / kernels.step;
    const bool brief = filters <= kFewFilters || kernels.cost < kBriefCost;
    ahead.spread_over(steps + (brief ? quantising_steps(block.windows, width) : 0));
    Lookahead nothing;
    return rows_.quantise(kernels, block, windows, brief ? ahead : nothing);
  }

  // Goes on from filter `first` until too many panels prune too little, and returns where.
  int64_t pool_panels(int product, const Block& block, const Window<float>* windows, int64_t first,
                      Lookahead& ahead) {
    const int64_t end = pooler_.filter_count();
    // The first blocks of a long piece meet the lowest thresholds, and are repaid by the later.
    const bool early = !block.ends_pieces() && block.skipped < block.pieces[0].count / 8;
    const float max_share = early ? policy_.dense_share() : policy_.max_share(product, block);
    int64_t surplus = 0;  // panels that pruned well, less those that did not
    for (; first < end && surplus > -2; first += kScreenPanel) {
      const int64_t filters = std::min<int64_t>(kScreenPanel, end - first);
      const int64_t responses = block.windows * filters;
      const int64_t in_float = pool_panel(product, block, windows, first, filters, ahead);
      surplus = std::min<int64_t>(surplus + (in_float <= max_share * responses ? 1 : -1), 8);
    }
    policy_.report(product, surplus >= 0);
    return std::min(first, end);
  }

  // Returns how many responses it computed in float.
  int64_t pool_panel(int product, const Block& block, const Window<float>* windows, int64_t first,
                     int filters, Lookahead& ahead) {
    const ScreenKernels& kernels = policy_.kernels(product);
    const int64_t responses = block.windows * filters;
    if (const PanelTerms* terms = filters_[product].terms(first)) {
      const auto multiply = filters <= kStrip ? kernels.multiply_strip : kernels.multiply_panel;
      multiply(rows_.words(), block.windows, words_in(depth_, kernels.bits),
               filters_[product].words(first), terms->start, products_.data(), ahead);
      survivors_.clear();
      for (int lane = 0; lane < filters; lane += kStrip)
        find_survivors(block, windows, *terms, first, lane, std::min(kStrip, filters - lane));
      counts.screened += responses;
      if (survivors_.count() < policy_.dense_share() * responses) {
        pooler_.pool_finite_pairs(windows, survivors_.list(), survivors_.count());
        const int64_t in_float =
            survivors_.count() + has_incumbents(block) * block.pieces.size() * filters;
        counts.recomputed += in_float;
        return in_float;
      }
      counts.recomputed += responses;
      if (has_incumbents(block)) maxima_.clear(block.pieces.size(), first, kScreenPanel);
    }
    Lookahead nothing;
    pooler_.pool(windows, block.windows, first, first + filters, nothing);
    return responses;
  }

  bool has_incumbents(const Block& block) const { return maxima_.top == 1 && block.skipped == 0; }

  // For the strip of `filters` at `lane` of the panel at `first`.
  [[gnu::noinline]] void find_survivors(const Block& block, const Window<float>* windows,
                                        const PanelTerms& terms, int64_t first, int lane,
                                        int filters) {
    // A shallow piece stays in the L1 cache while its pairs are computed. Otherwise a filter can,
    // if it meets all pieces in turn; but insertion among several places goes by piece.
    const bool by_piece = depth_ < kShallow || maxima_.top > 1;
    const StripProducts strip(products_.data(), rows_.terms(), terms, lane);
    const auto exact = [&](int64_t piece, int64_t place) {
      StripBounds lower;
      OX_UNROLL for (int v = 0; v < kStripVectors; ++v) {
        const int own = lane + v * kLanes<float>;
        const float* highest = maxima_.places(maxima_.slot_of(piece), first + own).values;
        lower.vectors[v] =
            rows_.lower_bounds(piece, load(highest + place * kLanes<float>), terms, first, own);
      }
      return lower;
    };
    if (has_incumbents(block)) incumbents_.find(block, windows, strip, first + lane, filters);
    for (int32_t p = 0, begin = 0, end; begin < block.windows; ++p, begin = end) {
      end = begin + block.windows_of(block.pieces[p]);
      if (has_incumbents(block)) {
        survivors_.mark(strip, begin, end,
                        rows_.is_centred(p) ? incumbents_.lower_bounds(p) : exact(p, 0));
      } else {
        Thresholds thresholds(maxima_.top);
        for (int64_t place = 0; place < maxima_.top && block.skipped > 0; ++place)
          thresholds.places[place] = exact(p, place);
        strip.bound(begin, end, thresholds);
        survivors_.mark(strip, begin, end, thresholds.last());
      }
      if (by_piece || end == block.windows) survivors_.collect(first + lane, filters);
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
