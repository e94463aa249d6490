// The cross-entropies of a vector's worth of rows, and their gradient.
#pragma once

#include <algorithm>
#include <cstdint>

#include "cnnpor_loss/exp_log.h"
#include "isa/vector.h"

OX_BEGIN_TARGET
namespace ordinal_ext::cnnpor_loss::OX_ISA {

// Replaces the `grades` vectors of logits in `columns` by the gradient of `weights * entropies`. A
// row whose target is negative gets 0 for both, whatever it holds.
template <class Real>
OX_INLINE Vector<Real> cross_entropies(Real* columns, int64_t grades, Vector<Real> targets,
                                       Vector<Real> weights) {
  using V = Vector<Real>;
  constexpr int kRows = kLanes<Real>;
  constexpr int kGradesPerSum = 64;  // a long sum is rounded less in two levels

  V highest = load(columns), at_target = {}, grade = {};
  for (int64_t k = 0; k < grades; ++k, grade += 1) {
    const V logits = load(columns + k * kRows);
    highest = maximum(logits, highest);
    at_target = grade == targets ? logits : at_target;
  }

  V total = {};
  for (int64_t first = 0; first < grades; first += kGradesPerSum) {
    V sum = {};
    for (int64_t k = first, end = std::min(first + kGradesPerSum, grades); k < end; ++k) {
      const V odds = exp(load(columns + k * kRows) - highest);
      store(columns + k * kRows, odds);
      sum += odds;
    }
    total += sum;
  }

  const V scale = weights / total;
  grade = V{};
  for (int64_t k = 0; k < grades; ++k, grade += 1) {
    const V slopes = load(columns + k * kRows) * scale - (grade == targets ? weights : V{});
    store(columns + k * kRows, targets < 0 ? V{} : slopes);
  }
  return targets < 0 ? V{} : log(total) + (highest - at_target);
}

}  // namespace ordinal_ext::cnnpor_loss::OX_ISA
OX_END_TARGET
