// The highest responses so far, and their windows.
#pragma once

#include <algorithm>
#include <limits>

#include "bag_pool/cpu/insertion.h"
#include "bag_pool/cpu/response.h"
#include "common/buffer.h"

OX_BEGIN_TARGET
namespace ordinal_ext::bag_pool::OX_ISA {

template <class Stored>
struct Window {
  const Stored* values;
  int32_t slot;   // where the maxima of its segment begin
  int32_t index;  // in its segment
};

struct Pair {
  int32_t window, filter;
};

// For each of several segments and each filter, the `top` highest responses in falling order. NaN
// is highest of all. A segment's windows must enter in order of their index, so that ties go to the
// first; one that cannot be among the highest may be left out.
//
// The layout is [segment, vector of filters, place, lane].
template <class Real>
class Maxima {
 public:
  using Index = IndexOf<Real>;
  static constexpr int kWidth = kLanes<Real>;

  // `filters` is whole panels, and `windows` the most that enter at once.
  Maxima(int64_t segments, int64_t windows, int64_t filters, int64_t top)
      : top(top),
        stride_(filters * top),
        values_(segments * stride_),
        indices_(segments * stride_) {
    if (top == 1) return;
    const int64_t size = round_up(windows, kInsertedAtOnce);
    std::fill_n(queued_.reserve(size), size, broadcast(kNone));
    std::fill_n(queued_windows_.reserve(size), size, Vector<Index>{});
  }

  int32_t slot_of(int64_t segment) const { return segment * stride_; }

  Places<Real> places(int32_t slot, uint64_t filter) const {
    return {&values_[offset(slot, filter)], &indices_[offset(slot, filter)], top};
  }

  void clear(int64_t segments) {
    std::fill_n(values_.data(), segments * stride_, kNone);
    std::fill_n(indices_.data(), segments * stride_, 0);
  }

  // Only filters `first .. first + count`, which are whole vectors.
  void clear(int64_t segments, int64_t first, int64_t count) {
    for (int64_t segment = 0; segment < segments; ++segment) {
      const Places<Real> own = places(slot_of(segment), first);
      std::fill_n(own.values, count * top, kNone);
      std::fill_n(own.indices, count * top, 0);
    }
  }

  // Copies the first `filters` of a segment as [filters, top]. Both arrays need room for whole
  // panels.
  void read(int32_t slot, int64_t filters, Real* to_values, Index* to_indices) const {
    by_filter(&values_[slot], filters, to_values);
    by_filter(&indices_[slot], filters, to_indices);
  }

  OX_INLINE void enter(Real response, const Window<Real>& window, int64_t filter) const {
    if (top > 1) return places(window.slot, filter).insert(response, window.index);
    raise_one(response, window, filter,
              [](auto later, auto earlier, auto) { return displacing(later, earlier); });
  }

  // Enters finite responses. With one place they may come in any order. Otherwise those of one
  // segment and filter must follow one another.
  template <class Stored>
  void enter_finite(const Real* responses, const Window<Stored>* windows, const Pair* pairs,
                    int64_t count) const {
    if (top > 1) return insert_pairs(responses, windows, pairs, count);
    for (int64_t p = 0; p < count; ++p) {
      const Window<Stored>& window = windows[pairs[p].window];
      raise_one(responses[p], window, pairs[p].filter,
                [](auto later, auto earlier, auto is_before) {
                  return (later > earlier) | ((later == earlier) & is_before);
                });
    }
  }

  // Enters the first `rows` windows of a tile, whose others repeat the last of those. A tile may
  // span several segments, which keeps it full however short they are.
  template <int kVectors>
  OX_INLINE void enter_tile(const Vector<Real> (&responses)[kTileRows][kVectors],
                            const Window<Real>* windows, int64_t rows, int64_t filter) const {
    if (top > 1) {
      OX_UNROLL for (int v = 0; v < kVectors; ++v) {
        Vector<Real> column[kTileRows][1];
        OX_UNROLL for (int r = 0; r < kTileRows; ++r) column[r][0] = responses[r][v];
        insert_column(column, windows, std::min<int64_t>(rows, kTileRows), filter + v * kWidth);
      }
    } else if (are_finite(responses)) {
      raise<false>(responses, windows, filter);
    } else {
      raise<true>(responses, windows, filter);
    }
  }

  const int64_t top;

 private:
  static constexpr Real kNone = -std::numeric_limits<Real>::infinity();
  static constexpr uint32_t kAllLanes = (1u << kWidth) - 1;

  int64_t offset(int32_t slot, uint64_t filter) const {
    return slot + filter / kWidth * kWidth * top + filter % kWidth;
  }

  template <class T>
  void by_filter(const T* maxima, int64_t filters, T* to) const {
    constexpr int kSide = 16 / sizeof(T);
    const int64_t places = top;
    for (int64_t filter = 0; filter < filters; filter += kSide, to += kSide * places) {
      const T* from = maxima + offset(0, filter);
      int64_t place = 0;
      for (; place + kSide <= places; place += kSide) {
        Vector<T, kSide> square[kSide];
        OX_UNROLL for (int i = 0; i < kSide; ++i) square[i] =
            load_n<kSide>(from + (place + i) * kWidth);
        transpose(square);
        OX_UNROLL for (int i = 0; i < kSide; ++i) store(to + i * places + place, square[i]);
      }
      for (; place < places; ++place) {
        OX_UNROLL for (int i = 0; i < kSide; ++i) to[i * places + place] = from[place * kWidth + i];
      }
    }
  }

  // `displaces`, lane by lane.
  template <class V>
  OX_INLINE static auto displacing(V later, V earlier) {
    return ~((later <= earlier) | (earlier != earlier));
  }

  // With one place. In vectors, or the compiler would branch on an unpredictable comparison.
  template <class Stored, class Wins>
  OX_INLINE void raise_one(Real response, const Window<Stored>& window, int64_t filter,
                           Wins wins) const {
    using Reals = Vector<Real, 16 / sizeof(Real)>;
    using Indices = Vector<Index, 16 / sizeof(Real)>;
    Real& value = values_[window.slot + filter];
    Index& index = indices_[window.slot + filter];
    const Reals later = response - Reals{}, earlier = value - Reals{};
    const Indices own_index = Indices{} + window.index, held_index = Indices{} + index;
    const auto takes = wins(later, earlier, own_index < held_index);
    value = (takes ? later : earlier)[0];
    index = (takes ? own_index : held_index)[0];
  }

  // May be false without cause.
  template <int kVectors>
  OX_INLINE static bool are_finite(const Vector<Real> (&responses)[kTileRows][kVectors]) {
    static_assert(kTileRows == 6);
    Vector<Real> total;
    OX_UNROLL for (int v = 0; v < kVectors; ++v) {
      const auto column = (responses[0][v] + responses[1][v]) +
                          (responses[2][v] + responses[3][v]) + (responses[4][v] + responses[5][v]);
      total = v ? total + column : column;
    }
    return lanes_at_least(total - total, Vector<Real>{}) == kAllLanes;
  }

  // With one place. A window that enters again ties with itself, and changes nothing.
  template <bool kMindNan, int kVectors>
  OX_INLINE void raise(const Vector<Real> (&responses)[kTileRows][kVectors],
                       const Window<Real>* windows, int64_t filter) const {
    Real* values = &values_[filter];
    Index* indices = &indices_[filter];
    OX_UNROLL for (int v = 0; v < kVectors; ++v, values += kWidth, indices += kWidth) {
      int32_t slot = windows[0].slot;
      auto best = load(values + slot);
      auto index = load(indices + slot);
      OX_UNROLL for (int r = 0; r < kTileRows; ++r) {
        if (r > 0 && __builtin_expect(windows[r].slot != slot, false)) {
          store(values + slot, best);
          store(indices + slot, index);
          slot = windows[r].slot;
          best = load(values + slot);
          index = load(indices + slot);
        }
        const auto response = responses[r][v];
        const auto own_index = broadcast<Index>(windows[r].index);
        if constexpr (kMindNan) {
          const auto wins = displacing(response, best);
          index = wins ? own_index : index;
          best = wins ? response : best;
        } else {
          const auto raised = maximum(response, best);
          index = raised > best ? own_index : index;
          best = raised;
        }
      }
      store(values + slot, best);
      store(indices + slot, index);
    }
  }

  // With several places, for a tile's responses to one vector of filters.
  [[gnu::noinline]] void insert_column(const Vector<Real> (&responses)[kTileRows][1],
                                       const Window<Real>* windows, int64_t rows,
                                       int64_t filter) const {
    if (!are_finite(responses)) {
      for (int64_t r = 0; r < rows; ++r) {
        for (int lane = 0; lane < kWidth; ++lane)
          enter(responses[r][0][lane], windows[r], filter + lane);
      }
      return;
    }
    for (int64_t r = 0; r < rows;) {
      const int32_t slot = windows[r].slot;
      const Places<Real> own = places(slot, filter);
      const auto lowest = load(own.values + (top - 1) * kWidth);
      int64_t count = 0;
      for (; r < rows && windows[r].slot == slot; ++r) {
        queued_[count] = responses[r][0];
        queued_windows_[count] = broadcast<Index>(windows[r].index);
        count += lanes_at_least(lowest, responses[r][0]) != kAllLanes;
      }
      if (count < kTileRows) queued_[count] = broadcast(kNone);
      flush(own, count, std::min<int64_t>(windows[r - 1].index + 1, top));
    }
  }

  // Each filter's pairs queue in its lane, so that a vector of filters is served at once.
  template <class Stored>
  void insert_pairs(const Real* responses, const Window<Stored>* windows, const Pair* pairs,
                    int64_t count) const {
    for (int64_t p = 0; p < count;) {
      const int32_t slot = windows[pairs[p].window].slot, first = pairs[p].filter & -kWidth;
      int64_t longest = 0;
      for (int32_t at = 0, previous = -1; p < count; previous = pairs[p++].filter) {
        const Window<Stored>& window = windows[pairs[p].window];
        const uint32_t lane = pairs[p].filter - first;
        if (lane >= kWidth || window.slot != slot) break;
        at &= -int32_t{pairs[p].filter == previous};
        queued_[at][lane] = responses[p];
        queued_windows_[at][lane] = window.index;
        longest = std::max<int64_t>(longest, ++at);
      }
      flush(places(slot, first), longest, top);
    }
  }

  // Inserts the first `count` of the queue among the first `reach` places, and empties it.
  OX_INLINE void flush(const Places<Real>& places, int64_t count, int64_t reach) const {
    for (int64_t at = 0; at < count; at += kInsertedAtOnce) {
      places.template insert_finite<kInsertedAtOnce>(&queued_[at], &queued_windows_[at], reach);
      OX_UNROLL for (int i = 0; i < kInsertedAtOnce; ++i) queued_[at + i] = broadcast(kNone);
    }
  }

  const int64_t stride_;
  Buffer<Real> values_;
  Buffer<Index> indices_;
  Buffer<Vector<Real>> queued_;  // responses on their way to `Places`
  Buffer<Vector<Index>> queued_windows_;
};

}  // namespace ordinal_ext::bag_pool::OX_ISA
OX_END_TARGET
