// The plain kernel: runs windows past the filters, and keeps each filter's maximum.
#pragma once

#include <algorithm>
#include <atomic>
#include <mutex>
#include <type_traits>
#include <utility>
#include <vector>

#include "bag_max/cpu/operands.h"
#include "bag_max/cpu/response.h"

OX_BEGIN_TARGET
namespace ordinal_ext::bag_max::OX_ISA {

// As wide as a `Real`, so that one comparison selects both.
template <class Real>
using IndexOf = std::conditional_t<sizeof(Real) == 4, int32_t, int64_t>;

// The best response so far, and its window, for each filter of one or more bags.
template <class Real>
struct Maxima {
  Real* values;
  IndexOf<Real>* indices;

  Maxima operator+(int64_t offset) const { return {values + offset, indices + offset}; }
};

// The windows of one bag must enter in order of their index.
template <class Real>
struct Window {
  const Real* values;
  int32_t slot;  // where its bag's maxima begin
  int32_t index;
};

struct Pair {
  int32_t window, filter;
};

// Values that are made on first use, by whichever thread needs them first.
class Once {
 public:
  explicit Once(int64_t count) : done_(count) {}

  template <class Make>
  void ensure(int64_t item, const Make& make) {
    if (done_[item].load(std::memory_order_acquire)) return;
    const std::lock_guard<std::mutex> lock(mutex_);
    if (done_[item].load(std::memory_order_relaxed)) return;
    make();
    done_[item].store(true, std::memory_order_release);
  }

 private:
  std::vector<std::atomic<bool>> done_;
  std::mutex mutex_;
};

// Shared by all threads.
template <class Real>
class Pooler {
 public:
  static constexpr int kPanel = kPanelFilters<Real>;

  Pooler(const Problem& problem, int64_t total_windows)
      : depth_(problem.depth()),
        count_(problem.filters),
        few_windows_(total_windows <= kFewWindows),
        filters_(read_filters(problem, converted_)),
        panels_(round_up(count_, kPanel) * depth_),
        packed_(ceil_div(count_, kPanel)) {}

  const Matrix<Real>& filters() const { return filters_; }

  // Runs `windows` past filters `begin .. end`, where `begin` starts a panel. `maxima` is that of
  // filter `begin`. `windows` is filled up to whole tiles with copies of its last.
  void run(const Window<Real>* windows, int64_t count, int64_t begin, int64_t end,
           Maxima<Real> maxima) {
    // Pairs need no packing and waste no lanes, which beats a tile on very few windows or filters.
    int64_t tiled_end = end;
    if (chains_in(depth_) > 1) {
      const int64_t odd = (end - begin) % kLanes<Real>;
      if (odd <= kLanes<Real> / 2) tiled_end -= odd;
      if (few_windows_) tiled_end = begin;
      run_tiles<kChains>(windows, count, begin, tiled_end, maxima);
      run_all_pairs(windows, count, tiled_end, end, maxima + (tiled_end - begin));
    } else {
      run_tiles<1>(windows, count, begin, end, maxima);
    }
  }

  // Runs only `pairs`, of deep windows and of filters counted from `begin`. `pairs` needs room to
  // be filled up to a multiple of kPairsAtOnce.
  void run_pairs(const Window<Real>* windows, Pair* pairs, int64_t count, int64_t begin,
                 Maxima<Real> maxima) const {
    for (; count % kPairsAtOnce; ++count) pairs[count] = pairs[count - 1];
    for (const Pair* pair = pairs; pair < pairs + count; pair += kPairsAtOnce) {
      const Real *values[kPairsAtOnce], *weights[kPairsAtOnce];
      OX_UNROLL for (int p = 0; p < kPairsAtOnce; ++p) {
        values[p] = windows[pair[p].window].values;
        weights[p] = filters_[begin + pair[p].filter];
      }
      Real responses[kPairsAtOnce];
      respond_pairs(values, weights, depth_, responses);
      OX_UNROLL for (int p = 0; p < kPairsAtOnce; ++p) {
        const Window<Real>& window = windows[pair[p].window];
        const Maxima<Real> own = maxima + (window.slot + pair[p].filter);
        // In vectors, or the compiler would branch on an unpredictable comparison.
        auto best = broadcast(*own.values);
        auto index = broadcast(*own.indices);
        update_maximum(broadcast(responses[p]), broadcast<IndexOf<Real>>(window.index), best,
                       index);
        *own.values = best[0];
        *own.indices = index[0];
      }
    }
  }

 private:
  static constexpr int64_t kFewWindows = 8;
  static constexpr int64_t kGroupBytes = 192 << 10;  // of panels, to stay in the L2 cache

  void run_all_pairs(const Window<Real>* windows, int64_t count, int64_t begin, int64_t end,
                     Maxima<Real> maxima) const {
    constexpr int kBatch = 16 * kPairsAtOnce;
    Pair pairs[kBatch];
    int queued = 0;
    for (int32_t window = 0; window < count && begin < end; ++window) {
      for (int32_t filter = 0; filter < end - begin; ++filter) {
        pairs[queued++] = {window, filter};
        if (queued == kBatch) run_pairs(windows, pairs, std::exchange(queued, 0), begin, maxima);
      }
    }
    run_pairs(windows, pairs, queued, begin, maxima);
  }

  template <int kChainCount>
  void run_tiles(const Window<Real>* windows, int64_t count, int64_t begin, int64_t end,
                 Maxima<Real> maxima) {
    if (begin == end) return;
    for (int64_t first = begin; first < end; first += kPanel) {
      packed_.ensure(first / kPanel, [&] {
        interleave(filters_[first], std::min<int64_t>(kPanel, count_ - first), depth_, kChainCount,
                   panel(first));
      });
    }
    const int64_t window_bytes = std::max<int64_t>(depth_, 1) * sizeof(Real);
    const int64_t group = kPanel * std::max<int64_t>(kGroupBytes / (kPanel * window_bytes), 1);
    // If these windows lie together, the next block probably follows them.
    const auto address = [&](int64_t i) { return reinterpret_cast<uintptr_t>(windows[i].values); };
    const uint64_t span = address(count - 1) - address(0) + window_bytes;
    Lookahead ahead(windows[0].values, span <= uint64_t(count * window_bytes) ? span : 0,
                    ceil_div(count, kTileRows) * ceil_div(end - begin, kPanel) * kChainCount);
    for (int64_t group_begin = begin; group_begin < end; group_begin += group) {
      const int64_t group_end = std::min(end, group_begin + group);
      for (int64_t tile = 0; tile < count; tile += kTileRows) {
        for (int64_t first = group_begin; first < group_end; first += kPanel) {
          run_tile<kTileVectors, kChainCount>(windows + tile, panel(first), end - first, ahead,
                                              maxima + (first - begin));
        }
      }
    }
  }

  template <int kVectors, int kChainCount>
  void run_tile(const Window<Real>* windows, const Real* panel, int64_t filters, Lookahead& ahead,
                Maxima<Real> maxima) const {
    if constexpr (kVectors > 1) {
      if (filters <= (kVectors - 1) * kLanes<Real>) {
        return run_tile<kVectors - 1, kChainCount>(windows, panel, filters, ahead, maxima);
      }
    }
    const Real* values[kTileRows];
    OX_UNROLL for (int r = 0; r < kTileRows; ++r) values[r] = windows[r].values;
    Vector<Real> responses[kTileRows][kVectors];
    respond_tile<Real, kVectors, kChainCount>(values, panel, depth_, ahead, responses);
    if (may_hold_nan(responses)) return reduce_tile<true>(responses, windows, maxima);
    reduce_tile<false>(responses, windows, maxima);
  }

  // May be true without cause. Only floats are worth the second copy of `reduce_tile`.
  template <int kVectors>
  OX_INLINE static bool may_hold_nan(const Vector<Real> (&responses)[kTileRows][kVectors]) {
    if constexpr (std::is_same_v<Real, float>) {
      Vector<Real> total;
      OX_UNROLL for (int v = 0; v < kVectors; ++v) {
        const auto column = (responses[0][v] + responses[1][v]) +
                            (responses[2][v] + responses[3][v]) +
                            (responses[4][v] + responses[5][v]);
        total = v ? total + column : column;
      }
      static_assert(kTileRows == 6);
      return lanes_at_least(total, total) != (1u << kLanes<Real>)-1;
    }
    return true;
  }

  OX_INLINE static void update_maximum(Vector<Real> response, Vector<IndexOf<Real>> own_index,
                                       Vector<Real>& best, Vector<IndexOf<Real>>& index) {
    const auto holds = (response <= best) | (best != best);  // not displaces()
    index = holds ? index : own_index;
    best = holds ? best : response;
  }

  // A tile may span several bags, which keeps it full however short they are.
  template <bool kMindNan, int kVectors>
  OX_INLINE static void reduce_tile(const Vector<Real> (&responses)[kTileRows][kVectors],
                                    const Window<Real>* windows, Maxima<Real> maxima) {
    OX_UNROLL for (int v = 0; v < kVectors; ++v) {
      const Maxima<Real> column = maxima + v * kLanes<Real>;
      int32_t slot = windows[0].slot;
      auto best = load(column.values + slot);
      auto index = load(column.indices + slot);
      OX_UNROLL for (int r = 0; r < kTileRows; ++r) {
        if (r > 0 && __builtin_expect(windows[r].slot != slot, false)) {
          store(column.values + slot, best);
          store(column.indices + slot, index);
          slot = windows[r].slot;
          best = load(column.values + slot);
          index = load(column.indices + slot);
        }
        const auto response = responses[r][v];
        const auto own_index = broadcast<IndexOf<Real>>(windows[r].index);
        if constexpr (kMindNan) {
          update_maximum(response, own_index, best, index);
        } else {
          const auto raised = maximum(response, best);
          index = raised > best ? own_index : index;
          best = raised;
        }
      }
      store(column.values + slot, best);
      store(column.indices + slot, index);
    }
  }

  Real* panel(int64_t first_filter) const { return panels_.data() + first_filter * depth_; }

  const int64_t depth_, count_;
  const bool few_windows_;
  Buffer<Real> converted_;
  const Matrix<Real> filters_;
  Buffer<Real> panels_;
  Once packed_;
};

}  // namespace ordinal_ext::bag_max::OX_ISA
OX_END_TARGET
