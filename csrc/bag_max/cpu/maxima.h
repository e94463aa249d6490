// The highest responses so far, and their windows.
#pragma once

#include <algorithm>
#include <limits>
#include <type_traits>

#include "bag_max/cpu/response.h"
#include "common/buffer.h"

OX_BEGIN_TARGET
namespace ordinal_ext::bag_max::OX_ISA {

// As wide as a `Real`, so that one comparison selects both.
template <class Real>
using IndexOf = std::conditional_t<sizeof(Real) == 4, int32_t, int64_t>;

template <class Real>
struct Window {
  const Real* values;
  int32_t slot;   // where the maxima of its piece begin
  int32_t index;  // in its piece
};

// For each of several pieces and each filter, the `top` highest responses in falling order. NaN is
// highest of all. A piece's windows must enter in order of their index, so that ties go to the
// first; one that cannot be among the highest may be left out.
//
// The layout is [piece, vector of filters, place, lane].
template <class Real>
class Maxima {
 public:
  using Index = IndexOf<Real>;
  static constexpr int kWidth = kLanes<Real>;

  // `filters` is whole panels.
  Maxima(int64_t pieces, int64_t filters, int64_t top)
      : top(top), stride_(filters * top), values_(pieces * stride_), indices_(pieces * stride_) {}

  int32_t slot_of(int64_t piece) const { return piece * stride_; }

  // The first place of `filter`. Each next one is kWidth further on.
  Real* values(int32_t slot, uint64_t filter) const { return &values_[offset(slot, filter)]; }
  Index* indices(int32_t slot, uint64_t filter) const { return &indices_[offset(slot, filter)]; }

  void clear(int64_t pieces) {
    std::fill_n(values_.data(), pieces * stride_, -std::numeric_limits<Real>::infinity());
    std::fill_n(indices_.data(), pieces * stride_, 0);
  }

  // Copies the first `filters` of a piece as [filters, top]. Both arrays need room for whole
  // panels.
  void read(int32_t slot, int64_t filters, Real* to_values, Index* to_indices) const {
    by_filter(values(slot, 0), filters, to_values);
    by_filter(indices(slot, 0), filters, to_indices);
  }

  OX_INLINE void enter(Real response, const Window<Real>& window, int64_t filter) const {
    if (top > 1) return insert(response, window, filter);
    // In vectors, or the compiler would branch on an unpredictable comparison.
    using Reals = Vector<Real, 16 / sizeof(Real)>;
    using Indices = Vector<Index, 16 / sizeof(Real)>;
    Real& value = values_[window.slot + filter];
    Index& index = indices_[window.slot + filter];
    const Reals later = response - Reals{}, earlier = value - Reals{};
    const auto wins = displacing(later, earlier);
    value = (wins ? later : earlier)[0];
    index = (wins ? Indices{} + window.index : Indices{} + index)[0];
  }

  // Enters the first `rows` windows of a tile, whose others repeat the last of those. A tile may
  // span several pieces, which keeps it full however short they are.
  template <int kVectors>
  OX_INLINE void enter_tile(const Vector<Real> (&responses)[kTileRows][kVectors],
                            const Window<Real>* windows, int64_t rows, int64_t filter) const {
    if (top > 1) {
      OX_UNROLL for (int v = 0; v < kVectors; ++v) {
        Vector<Real> column[kTileRows];
        OX_UNROLL for (int r = 0; r < kTileRows; ++r) column[r] = responses[r][v];
        insert_column(column, windows, std::min<int64_t>(rows, kTileRows), filter + v * kWidth);
      }
    } else if (may_hold_nan(responses)) {
      raise<true>(responses, windows, filter);
    } else {
      raise<false>(responses, windows, filter);
    }
  }

  const int64_t top;

 private:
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

  // May be true without cause. Only floats are worth the second copy of `raise`.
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
      return lanes_at_least(total, total) != (1u << kWidth) - 1;
    }
    return true;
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

  // Insertion sort. A window whose index is below `top` finds that place still free.
  void insert(Real response, const Window<Real>& window, int64_t filter) const {
    Real* value = values(window.slot, filter);
    Index* index = indices(window.slot, filter);
    int64_t at = std::min<int64_t>(window.index, top - 1) * kWidth;
    if (window.index >= top && !displaces(response, value[at])) return;
    for (; at > 0 && displaces(response, value[at - kWidth]); at -= kWidth) {
      value[at] = value[at - kWidth];
      index[at] = index[at - kWidth];
    }
    value[at] = response;
    index[at] = window.index;
  }

  // The same for a vector of filters, and several windows in turn.
  [[gnu::noinline]] void insert_column(const Vector<Real>* responses, const Window<Real>* windows,
                                       int64_t rows, int64_t filter) const {
    const int64_t places = top, last = (places - 1) * kWidth;
    for (int64_t r = 0; r < rows; ++r) {
      const Window<Real> window = windows[r];
      const auto response = responses[r];
      Real* value = values(window.slot, filter);
      Index* index = indices(window.slot, filter);
      if constexpr (std::is_same_v<Real, float>) {
        const bool all_lose = lanes_at_least(load(value + last), response) == (1u << kWidth) - 1;
        if (all_lose && window.index >= places) continue;
      }
      const auto own_index = broadcast<Index>(window.index);
      auto next_value = response;  // what a place takes if the response displaces what it holds
      auto next_index = own_index;
      for (int64_t place = std::min<int64_t>(window.index, places); place > 0; --place) {
        const auto held_value = load(value);
        const auto held_index = load(index);
        const auto wins = displacing(response, held_value);
        store(value, wins ? next_value : held_value);
        store(index, wins ? next_index : held_index);
        next_value = wins ? held_value : response;
        next_index = wins ? held_index : own_index;
        value += kWidth, index += kWidth;
      }
      if (window.index < places) store(value, next_value), store(index, next_index);
    }
  }

  const int64_t stride_;
  Buffer<Real> values_;
  Buffer<Index> indices_;
};

}  // namespace ordinal_ext::bag_max::OX_ISA
OX_END_TARGET
