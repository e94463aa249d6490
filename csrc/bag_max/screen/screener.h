// Screening: bound every response in integers, and compute in float only those that could win.
#pragma once

#include <algorithm>
#include <vector>

#include "bag_max/screen/filters.h"
#include "bag_max/screen/policy.h"
#include "bag_max/screen/rows.h"
#include "bag_max/screen/survivors.h"

OX_BEGIN_TARGET
namespace ordinal_ext::bag_max::OX_ISA {

// One thread's scratch space.
class Screener {
 public:
  Screener(const Problem& problem, const Plan& plan, const ScreenPolicy& policy,
           Pooler<float>& pooler, const Maxima<float>& maxima)
      : depth_(problem.depth()),
        policy_(policy),
        pooler_(pooler),
        maxima_(maxima),
        rows_(plan, pooler, depth_),
        products_(plan.block_windows * kScreenPanel),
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
      if (!rows_.quantise(policy_.kernels(product), block, windows)) break;
      done = pool_panels(product, block, windows, done, ahead);
    }
    return done;
  }

  ScreenCounts counts;

 private:
  static constexpr int64_t kShallow = 192;

  // Goes on from filter `first` until too many panels prune too little, and returns where.
  int64_t pool_panels(int product, const Block& block, const Window<float>* windows, int64_t first,
                      Lookahead& ahead) {
    const ScreenKernels& kernels = policy_.kernels(product);
    const int64_t end = pooler_.filter_count(), width = words_in(depth_, kernels.bits);
    ahead.spread_over(ceil_div(end - first, kScreenPanel) * ceil_div(block.windows, kTileRows) *
                      width / kernels.unroll);
    // The first blocks of a long piece meet the lowest thresholds, and are repaid by the later.
    const bool early = !block.ends_pieces() && block.skipped < block.pieces[0].count / 8;
    const float max_share = early ? policy_.dense_share() : policy_.max_share(product, block);
    int64_t surplus = 0;  // panels that pruned well, less those that did not
    for (; first < end && surplus > -2; first += kScreenPanel) {
      const int64_t filters = std::min<int64_t>(kScreenPanel, end - first);
      const int64_t responses = block.windows * filters;
      const PanelTerms* terms = filters_[product].terms(first);
      if (terms) {
        const auto multiply = filters <= kStrip ? kernels.multiply_strip : kernels.multiply_panel;
        multiply(rows_.words(), block.windows, width, filters_[product].words(first), terms->start,
                 products_.data(), ahead);
        find_survivors(block, windows[0].slot, *terms, first, filters);
      }
      const int64_t survivors = terms ? survivors_.count() : responses;
      const bool sparse = survivors < policy_.dense_share() * responses;
      if (sparse) {
        pooler_.pool_finite_pairs(windows, survivors_.list(), survivors);
      } else {
        Lookahead nothing;
        pooler_.pool(windows, block.windows, first, first + filters, nothing);
      }
      if (terms) counts.screened += responses, counts.recomputed += sparse ? survivors : responses;
      surplus = std::min<int64_t>(surplus + (survivors <= max_share * responses ? 1 : -1), 8);
    }
    policy_.report(product, surplus >= 0);
    return std::min(first, end);
  }

  void find_survivors(const Block& block, int32_t slot, const PanelTerms& terms, int64_t first,
                      int64_t filters) {
    // A shallow piece stays in the L1 cache while its pairs are computed. Otherwise a filter can,
    // if it meets all pieces in turn; but insertion among several places goes by piece.
    const bool by_piece = depth_ < kShallow || maxima_.top > 1;
    survivors_.clear();
    for (int lane = 0; lane < filters; lane += kStrip) {
      const int strip = std::min<int64_t>(kStrip, filters - lane);
      int32_t row = 0;
      for (const Piece& piece : block.pieces) {
        const int32_t count = block.windows_of(piece);
        Thresholds thresholds(maxima_.top);
        if (block.skipped > 0) start_from_maxima(slot, terms, first, lane, thresholds);
        bound_responses(&products_[row * kScreenPanel], rows_.terms() + row, count, terms, lane,
                        thresholds);
        survivors_.mark(&products_[lane], row, row + count, thresholds);
        row += count;
        if (by_piece || row == block.windows) survivors_.collect(first + lane, strip);
      }
    }
  }

  // What earlier blocks of a long piece found is exact, and so halves the margin.
  void start_from_maxima(int32_t slot, const PanelTerms& terms, int64_t first, int strip_lane,
                         Thresholds& thresholds) const {
    for (int v = 0; v < kStripVectors; ++v) {
      const int lane = strip_lane + v * kLanes<float>;
      const float* highest = maxima_.places(slot, first + lane).values;
      for (int64_t place = 0; place < thresholds.top; ++place, highest += kLanes<float>)
        thresholds.places[place][v] = rows_.lower_bound(load(highest), terms, first, lane);
    }
  }

  const int64_t depth_;
  ScreenPolicy policy_;
  Pooler<float>& pooler_;
  const Maxima<float>& maxima_;
  std::vector<QuantisedFilters> filters_;  // for each product

  QuantisedRows rows_;
  Buffer<int32_t> products_;
  Survivors survivors_;
};

}  // namespace ordinal_ext::bag_max::OX_ISA
OX_END_TARGET
