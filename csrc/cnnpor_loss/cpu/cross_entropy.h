// The steps of a softmax and its cross-entropy, for a vector's worth of rows. Each step works in
// place on `columns`, which holds one vector for each grade.
#pragma once

#include <algorithm>
#include <cstdint>

#include "cnnpor_loss/cpu/exp_log.h"
#include "isa/vector.h"

OX_BEGIN_TARGET
namespace ordinal_ext::cnnpor_loss::OX_ISA {

template <class Real>
struct Peak {
  Vector<Real> highest, above_target;  // the highest logit, and its lead over the target's
};

template <class Real>
OX_INLINE Peak<Real> find_peak(const Real* columns, int64_t grades, Vector<Real> targets) {
  Vector<Real> highest = load(columns), at_target = {}, grade = {};
  for (int64_t k = 0; k < grades; ++k, grade += 1) {
    const Vector<Real> logits = load(columns + k * kLanes<Real>);
    highest = maximum(logits, highest);
    at_target = grade == targets ? logits : at_target;
  }
  return {highest, highest - at_target};
}

// Replaces logits by their odds against the highest, and returns the sum of those.
template <class Real>
OX_INLINE Vector<Real> to_odds(Real* columns, int64_t grades, Vector<Real> highest) {
  constexpr int kGradesPerSum = 64;  // a long sum is rounded less in two levels
  Vector<Real> total = {};
  for (int64_t first = 0; first < grades; first += kGradesPerSum) {
    Vector<Real> sum = {};
    for (int64_t k = first, end = std::min(first + kGradesPerSum, grades); k < end; ++k) {
      const Vector<Real> odds = exp(load(columns + k * kLanes<Real>) - highest);
      store(columns + k * kLanes<Real>, odds);
      sum += odds;
    }
    total += sum;
  }
  return total;
}

// Replaces odds by the gradient of `weights * entropies`. A row whose target is negative gets 0,
// whatever it holds.
template <class Real>
OX_INLINE void to_slopes(Real* columns, int64_t grades, Vector<Real> total, Vector<Real> targets,
                         Vector<Real> weights) {
  using V = Vector<Real>;
  const V scale = weights / total;
  V grade = {};
  for (int64_t k = 0; k < grades; ++k, grade += 1) {
    const V gradients =
        load(columns + k * kLanes<Real>) * scale - (grade == targets ? weights : V{});
    store(columns + k * kLanes<Real>, targets < 0 ? V{} : gradients);
  }
}

}  // namespace ordinal_ext::cnnpor_loss::OX_ISA
OX_END_TARGET
