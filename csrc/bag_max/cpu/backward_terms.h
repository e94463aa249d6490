// Both gradients are sums of terms: a winner's own gradient, times its window or its filter.
#pragma once

#include <algorithm>

#include "bag_max/cpu/operands.h"
#include "isa/vector.h"

OX_BEGIN_TARGET
namespace ordinal_ext::bag_max::OX_ISA {

inline constexpr double kTermWorkPerThread = 1 << 17;
inline constexpr int64_t kSumsBytes = 256 << 10;  // of one task, so that they stay in the L2 cache

template <class Real>
struct Term {
  Real scale;
  const Real* values;
};

// Reads the gradients of the winning responses, as they were before the activation.
template <class Real>
class ScaleReader {
 public:
  explicit ScaleReader(const BackwardParams& params)
      : params_(params), convert_(params.values_dtype()) {}

  // Those of `count` winners from `first` on, which belong to `bag`; zero where there is no such
  // winner. `scales` needs room for twice `count`.
  void read(const Bag& bag, int64_t first, int64_t count, Real* scales) const {
    convert_.read(params_.grad_values, first, 1, count, scales);
    if (const Activation activation = params_.activation; activation != Activation::None) {
      Real* results = scales + count;
      convert_.read(params_.values, first, 1, count, results);
      for (int64_t i = 0; i < count; ++i)
        scales[i] = activation_backward(activation, scales[i], results[i]);
    }
    const uint64_t windows = params_.windows_in(bag.length);
    const int64_t* indices = params_.indices + first;
    for (int64_t i = 0; i < count; ++i) scales[i] = uint64_t(indices[i]) < windows ? scales[i] : 0;
  }

 private:
  const BackwardParams& params_;
  const Converter<Real> convert_;
};

// Adds terms to elements `begin .. end` of a sum, which it keeps in `kVectors` registers.
template <class Real, int kVectors, int kWidth>
struct Stretch {
  int64_t begin, end;

  // Adds `term_at(t)` for each t below `terms`, in order.
  template <class TermAt>
  OX_INLINE void add(int terms, const TermAt& term_at, Real* sum) const {
    if constexpr (kWidth == 1) {
      for (int t = 0; t < terms; ++t) {
        const Term<Real> term = term_at(t);
        for (int64_t i = begin; i < end; ++i)
          sum[i] = multiply_add(term.scale, term.values[i], sum[i]);
      }
    } else {
      Vector<Real, kWidth> totals[kVectors];
      OX_UNROLL for (int v = 0; v < kVectors; ++v) totals[v] = load_n<kWidth>(sum + place(v));
      for (int t = 0; t < terms; ++t) {
        const Term<Real> term = term_at(t);
        const auto scale = term.scale - Vector<Real, kWidth>{};
        OX_UNROLL for (int v = 0; v < kVectors; ++v) totals[v] =
            multiply_add(scale, load_n<kWidth>(term.values + place(v)), totals[v]);
      }
      OX_UNROLL for (int v = 0; v < kVectors; ++v) store(sum + place(v), totals[v]);
    }
  }

  // The last vector may overlap the one before. Both then store the same values.
  OX_INLINE int64_t place(int v) const {
    return v + 1 < kVectors ? begin + v * kWidth : end - kWidth;
  }
};

template <class Real, int kVectors, int kWidth, class Body>
OX_INLINE void with_fewest_vectors(int64_t begin, int64_t end, const Body& body) {
  if constexpr (kVectors > 1) {
    if (end - begin <= (kVectors - 1) * kWidth)
      return with_fewest_vectors<Real, kVectors - 1, kWidth>(begin, end, body);
  }
  body(Stretch<Real, kVectors, kWidth>{begin, end});
}

// Cuts `count` elements into stretches, and calls `body` with each.
template <class Real, int kWidth = kLanes<Real>, class Body>
OX_INLINE void for_each_stretch(int64_t count, const Body& body) {
  constexpr int kVectors = 8;
  if constexpr (kWidth * sizeof(Real) < 16) {
    body(Stretch<Real, 1, 1>{0, count});
  } else if (count < kWidth) {
    for_each_stretch<Real, kWidth / 2>(count, body);
  } else if constexpr (kWidth < kLanes<Real>) {
    with_fewest_vectors<Real, 2, kWidth>(0, count, body);
  } else {
    for (int64_t begin = 0, end; begin < count; begin = end) {
      end = std::min(count, begin + kVectors * kWidth);
      if (end < count && count - end < kWidth) end -= kWidth;
      with_fewest_vectors<Real, kVectors, kWidth>(begin, end, body);
    }
  }
}

// Adds `term_at(i, t)`, for each t below `terms` in order, to the `count` elements at `sum_at(i)`,
// for each i below `sums` in order.
template <class Real, class TermAt, class SumAt>
OX_INLINE void add_terms(int64_t sums, int terms, int64_t count, TermAt term_at, SumAt sum_at) {
  // Several sums share the choice of a stretch, but few, so that memory is still read in order.
  const int64_t at_once = count <= 16 * kLanes<Real> ? sums : 1;
  for (int64_t first = 0; first < sums; first += at_once) {
    for_each_stretch<Real>(count, [=](auto stretch) __attribute__((always_inline)) {
      for (int64_t i = first; i < first + at_once; ++i)
        stretch.add(terms, [=](int t) { return term_at(i, t); }, sum_at(i));
    });
  }
}

}  // namespace ordinal_ext::bag_max::OX_ISA
OX_END_TARGET
