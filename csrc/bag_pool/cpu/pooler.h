// The plain kernel: multiplies windows by filters, and enters the responses among the maxima.
#pragma once

#include <algorithm>
#include <utility>
#include <vector>

#include "bag_pool/cpu/blocks.h"
#include "bag_pool/cpu/maxima.h"
#include "bag_pool/cpu/operands.h"
#include "bag_pool/cpu/response.h"

OX_BEGIN_TARGET
namespace ordinal_ext::bag_pool::OX_ISA {

// One thread's. It holds a range of the filters, and counts them from the first of those.
template <class Real>
class Pooler {
 public:
  static constexpr int kPanel = kPanelFilters<Real>;

  Pooler(const Workload& work, const Maxima<Real>& maxima)
      : maxima_(maxima), depth_(work.depth), few_windows_(work.has_few_windows()) {}

  void take_filters(const Real* filters, int64_t count) {
    filters_ = {filters, depth_};
    count_ = count;
    packed_.assign(ceil_div(count, kPanel), false);
  }

  const Matrix<Real>& filters() const { return filters_; }
  int64_t filter_count() const { return count_; }

  // Pools `windows` with filters `begin .. end`, where `begin` starts a panel. `windows` is filled
  // up to whole tiles with copies of its last.
  void pool(const Window<Real>* windows, int64_t count, int64_t begin, int64_t end,
            Lookahead& ahead) {
    if (chains_in(depth_) == 1) return pool_tiles<1>(windows, count, begin, end, ahead);
    // A grid needs no panel and wastes fewer lanes, which beats a tile on few windows or filters.
    const int64_t odd = (end - begin) % kLanes<Real>;
    const int64_t tiled_end = few_windows_ ? begin : odd <= kLanes<Real> / 2 ? end - odd : end;
    const int64_t grid_end = end - (end - tiled_end) % kPairsAtOnce;
    pool_tiles<kChains>(windows, count, begin, tiled_end, ahead);
    pool_grids(windows, count, tiled_end, grid_end);
    pool_every_pair(windows, count, grid_end, end);
  }

  // Pools only `pairs`, in the order of `Maxima::enter_finite`. They need room for kPairsAtOnce
  // more.
  template <class Stored>
  void pool_finite_pairs(const Window<Stored>* windows, Pair* pairs, int64_t count) {
    Real* responses = responses_.reserve(count + kPairsAtOnce);
    respond_each(windows, pairs, count, responses);
    maxima_.enter_finite(responses, windows, pairs, count);
  }

  // The response of each filter to a deep `window`. `responses` needs room for whole panels.
  void respond(const Real* window, Real* responses) const {
    for (int64_t first = 0; first < count_; first += kPairsAtOnce) {
      const Real* weights[kPairsAtOnce];
      for (int p = 0; p < kPairsAtOnce; ++p) weights[p] = filters_[std::min(first + p, count_ - 1)];
      respond_pairs({window, window, window, window}, weights, depth_, responses + first);
    }
  }

 private:
  static constexpr int64_t kCachedBytes = 192 << 10;  // of panels, to stay in the L2 cache

  // `pairs` and `responses` need room for kPairsAtOnce more.
  template <class Stored>
  [[gnu::noinline]] void respond_each(const Window<Stored>* windows, Pair* pairs, int64_t count,
                                      Real* responses) const {
    if (count > 0) std::fill_n(pairs + count, kPairsAtOnce, pairs[count - 1]);
    for (int64_t first = 0; first < count; first += kPairsAtOnce) {
      const Stored* values[kPairsAtOnce];
      const Real* weights[kPairsAtOnce];
      OX_UNROLL for (int p = 0; p < kPairsAtOnce; ++p) {
        values[p] = windows[pairs[first + p].window].values;
        weights[p] = filters_[pairs[first + p].filter];
      }
      respond_pairs(values, weights, depth_, responses + first);
    }
  }

  // For fewer than kPairsAtOnce filters.
  void pool_every_pair(const Window<Real>* windows, int64_t count, int32_t begin,
                       int32_t end) const {
    constexpr int kRows = 4 * kPairsAtOnce;
    Pair pairs[kRows * kPairsAtOnce];
    Real responses[kRows * kPairsAtOnce];
    for (int32_t first = 0; first < count && begin < end; first += kRows) {
      int listed = 0;
      for (int32_t window = first; window < std::min<int64_t>(first + kRows, count); ++window) {
        for (int32_t filter = begin; filter < end; ++filter) pairs[listed++] = {window, filter};
      }
      respond_each(windows, pairs, listed, responses);
      for (int p = 0; p < listed; ++p)
        maxima_.enter(responses[p], windows[pairs[p].window], pairs[p].filter);
    }
  }

  void pool_grids(const Window<Real>* windows, int64_t count, int64_t begin, int64_t end) const {
    constexpr int kRows = kGridRows<Real>;
    for (int64_t first = begin; first < end; first += kPairsAtOnce) {
      const Real* weights[kPairsAtOnce];
      OX_UNROLL for (int p = 0; p < kPairsAtOnce; ++p) weights[p] = filters_[first + p];
      Lookahead ahead(weights[0], kPairsAtOnce * depth_ * sizeof(Real),
                      ceil_div(count, kRows) * (depth_ / kGridStep));
      for (int64_t row = 0; row < count; row += kRows) {
        const Real* values[kRows];
        OX_UNROLL for (int r = 0; r < kRows; ++r) values[r] =
            windows[std::min(row + r, count - 1)].values;
        Real responses[kRows][kPairsAtOnce];
        respond_grid(values, weights, depth_, ahead, responses);
        for (int r = 0; r < std::min<int64_t>(kRows, count - row); ++r) {
          for (int p = 0; p < kPairsAtOnce; ++p)
            maxima_.enter(responses[r][p], windows[row + r], first + p);
        }
      }
    }
  }

  template <int kChainCount>
  void pool_tiles(const Window<Real>* windows, int64_t count, int64_t begin, int64_t end,
                  Lookahead& lookahead) {
    if (begin == end) return;
    Real* panels = panels_.reserve(round_up(count_, kPanel) * depth_);
    for (int64_t first = begin; first < end; first += kPanel) {
      if (packed_[first / kPanel]) continue;
      interleave<kChainCount>(filters_[first], std::min<int64_t>(kPanel, count_ - first), depth_,
                              panels + first * depth_);
      packed_[first / kPanel] = true;
    }
    const int64_t panel_bytes = kPanel * std::max<int64_t>(depth_, 1) * sizeof(Real);
    const int64_t cached = kPanel * std::max<int64_t>(kCachedBytes / panel_bytes, 1);
    Lookahead ahead = lookahead;  // no store of the kernel can alias a copy
    ahead.spread_over(ceil_div(count, kTileRows) * ceil_div(end - begin, kPanel) * kChainCount);
    for (int64_t low = begin; low < end; low += cached) {
      const int64_t high = std::min(end, low + cached);
      for (int64_t tile = 0; tile < count; tile += kTileRows) {
        for (int64_t first = low; first < high; first += kPanel) {
          pool_tile<kTileVectors, kChainCount>(windows + tile, count - tile, first, end, ahead);
        }
      }
    }
    lookahead = ahead;
  }

  template <int kVectors, int kChainCount>
  OX_INLINE void pool_tile(const Window<Real>* windows, int64_t rows, int64_t first, int64_t end,
                           Lookahead& ahead) const {
    if constexpr (kVectors > 1) {
      if (end - first <= (kVectors - 1) * kLanes<Real>)
        return pool_tile<kVectors - 1, kChainCount>(windows, rows, first, end, ahead);
    }
    const Real* values[kTileRows];
    OX_UNROLL for (int r = 0; r < kTileRows; ++r) values[r] = windows[r].values;
    Vector<Real> responses[kTileRows][kVectors];
    respond_tile<Real, kVectors, kChainCount>(values, panels_.data() + first * depth_, depth_,
                                              ahead, responses);
    maxima_.enter_tile(responses, windows, rows, first);
  }

  const Maxima<Real>& maxima_;
  const int64_t depth_;
  const bool few_windows_;
  Matrix<Real> filters_{};
  int64_t count_ = 0;
  Buffer<Real> panels_, responses_;
  std::vector<char> packed_;  // a panel is packed when it is first needed
};

}  // namespace ordinal_ext::bag_pool::OX_ISA
OX_END_TARGET
