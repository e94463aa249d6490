// Insertion into each filter's `top` highest responses, which stand in falling order.
#pragma once

#include <algorithm>
#include <type_traits>

#include "bag_pool/params.h"
#include "isa/vector.h"

OX_BEGIN_TARGET
namespace ordinal_ext::bag_pool::OX_ISA {

// As wide as a `Real`, so that one comparison selects both.
template <class Real>
using IndexOf = std::conditional_t<sizeof(Real) == 4, int32_t, int64_t>;

// A place is a vector of filters after the one before it. Free places hold minus infinity.
template <class Real>
struct Places {
  static constexpr int kWidth = kLanes<Real>;
  Real* values;
  IndexOf<Real>* indices;
  int64_t top;

  // For one filter, and any response. A window whose index is below `top` finds that place free.
  void insert(Real response, int32_t window) const {
    int64_t at = std::min<int64_t>(window, top - 1) * kWidth;
    if (window >= top && !displaces(response, values[at])) return;
    for (; at > 0 && displaces(response, values[at - kWidth]); at -= kWidth) {
      values[at] = values[at - kWidth];
      indices[at] = indices[at - kWidth];
    }
    values[at] = response;
    indices[at] = window;
  }

  // For a vector of filters, and responses that are finite or else minus infinity for none. They
  // pass down the first `count` places together, so that each place is loaded and stored once.
  // Zeros may trade signs.
  template <int kCount>
  OX_INLINE void insert_finite(const Vector<Real>* responses, const Vector<IndexOf<Real>>* windows,
                               int64_t count) const {
    Vector<Real> falling[kCount];  // a response, and then whatever it has pushed down
    Vector<IndexOf<Real>> falling_index[kCount];
    OX_UNROLL for (int i = 0; i < kCount; ++i) {
      falling[i] = responses[i];
      falling_index[i] = windows[i];
    }
    Real* value = values;
    IndexOf<Real>* index = indices;
    for (; count > 0; --count, value += kWidth, index += kWidth) {
      auto held = load(value);
      auto held_index = load(index);
      OX_UNROLL for (int i = 0; i < kCount; ++i) {
        // Exchanged by exclusive or, since GCC would compare once for each of two selections.
        const auto difference = responses[i] > held ? held_index ^ falling_index[i] : 0;
        held_index ^= difference;
        falling_index[i] ^= difference;
        const Vector<Real> lower = minimum(held, falling[i]);
        held = maximum(falling[i], held);
        falling[i] = lower;
      }
      store(value, held);
      store(index, held_index);
    }
  }
};

// As many responses as the registers hold.
constexpr int kInsertedAtOnce = kVectorRegisters < 32 ? 3 : 6;

}  // namespace ordinal_ext::bag_pool::OX_ISA
OX_END_TARGET
