// Both gradients are sums of terms: a winner's own gradient, times its window or its filter.
#pragma once

#include <algorithm>

#include "bag_pool/cpu/operands.h"
#include "isa/vector.h"

OX_BEGIN_TARGET
namespace ordinal_ext::bag_pool::OX_ISA {

inline constexpr double kTermWorkPerThread = 1 << 17;
inline constexpr int64_t kSumsBytes = 512 << 10;  // of one task, so that they stay in the L2 cache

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

  // Those of `count` winners from `first` on, which belong to `bag`; +0 where there is no such
  // winner. `scales` needs room for twice `count`.
  void read(const Bag& bag, int64_t first, int64_t count, Real* scales) const {
    prefetch_later_run(params_.grad_values, first * convert_.bytes, count * convert_.bytes);
    prefetch_later_run(params_.indices, first * sizeof(int64_t), count * sizeof(int64_t));
    convert_.read(params_.grad_values, first, 1, count, scales);
    if (const Activation activation = params_.activation; activation != Activation::None) {
      Real* results = scales + count;
      convert_.read(params_.values, first, 1, count, results);
      for (int64_t i = 0; i < count; ++i)
        scales[i] = activation_backward(activation, scales[i], results[i]);
    }
    const uint64_t windows = params_.windows_in(bag.length);
    const int64_t* indices = params_.indices + first;
    for (int64_t i = 0; i < count; ++i)
      scales[i] = ((uint64_t(indices[i]) < windows) & (scales[i] != 0)) ? scales[i] : 0;
  }

 private:
  const BackwardParams& params_;
  const Converter<Real> convert_;
};

// A sum of terms: `term_at(t)` for each t from `first` up to `last`, in order.
template <class Real, class TermAt>
struct Sum {
  int64_t first, last;
  TermAt term_at;
  Real* values;
};
template <class Real, class TermAt>
Sum(int64_t, int64_t, TermAt, Real*) -> Sum<Real, TermAt>;

// Elements `begin .. end` of a sum, which fit in `kVectors` registers.
template <class Real, int kVectors, int kWidth>
struct RegisterTile {
  int64_t begin, end;

  template <class TermAt>
  OX_INLINE void add(const Sum<Real, TermAt>& sum, bool from_zero) const {
    if constexpr (kWidth == 1) {
      for (int64_t i = begin; i < end; ++i) {
        Real total = from_zero ? 0 : sum.values[i];
        for (int64_t t = sum.first; t < sum.last; ++t)
          total = multiply_add(sum.term_at(t).scale, sum.term_at(t).values[i], total);
        sum.values[i] = total;
      }
    } else {
      Vector<Real, kWidth> totals[kVectors] = {};
      if (!from_zero) {
        OX_UNROLL for (int v = 0; v < kVectors; ++v) totals[v] =
            load_n<kWidth>(sum.values + place(v));
      }
      for (int64_t t = sum.first; t < sum.last; ++t) {
        const Term<Real> term = sum.term_at(t);
        const auto scale = term.scale - Vector<Real, kWidth>{};
        OX_UNROLL for (int v = 0; v < kVectors; ++v) totals[v] =
            multiply_add(scale, load_n<kWidth>(term.values + place(v)), totals[v]);
      }
      OX_UNROLL for (int v = 0; v < kVectors; ++v) store(sum.values + place(v), totals[v]);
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
  body(RegisterTile<Real, kVectors, kWidth>{begin, end});
}

// Calls `body` with the one tile that holds `count` elements, in the widest vectors that fit.
template <class Real, int kVectors, int kWidth = kLanes<Real>, class Body>
OX_INLINE void with_register_tile(int64_t count, const Body& body) {
  if constexpr (kWidth * sizeof(Real) < 16) {
    body(RegisterTile<Real, 1, 1>{0, count});
  } else if (count < kWidth) {
    with_register_tile<Real, 2, kWidth / 2>(count, body);
  } else {
    with_fewest_vectors<Real, kVectors, kWidth>(0, count, body);
  }
}

// Computes `sum_at(i)`, of `count` elements, for each i below `sums`.
template <class Real, class SumAt>
OX_INLINE void add_terms(int64_t sums, int64_t count, bool from_zero, SumAt sum_at) {
  constexpr int kMostVectors = 8;
  if (count <= kMostVectors * kLanes<Real>) {
    with_register_tile<Real, kMostVectors>(count, [=](auto tile) __attribute__((always_inline)) {
      for (int64_t i = 0; i < sums; ++i) tile.add(sum_at(i), from_zero);
    });
    return;
  }
  constexpr int64_t kWidth = kLanes<Real>, kLongest = kMostVectors * kWidth;
  const int64_t whole = (count - kWidth) / kLongest * kLongest;
  for (int64_t i = 0; i < sums; ++i) {
    const auto sum = sum_at(i);
    for (int64_t begin = 0; begin < whole; begin += kLongest)
      RegisterTile<Real, kMostVectors, kWidth>{begin, begin + kLongest}.add(sum, from_zero);
    with_fewest_vectors<Real, kMostVectors + 1, kWidth>(
        whole, count, [=](auto rest) __attribute__((always_inline)) { rest.add(sum, from_zero); });
  }
}

}  // namespace ordinal_ext::bag_pool::OX_ISA
OX_END_TARGET
