// The TopPush problem, with θ the highest score of a negative:
//
//   primal   minimise ½‖u‖² + C1 · Σ max(0, 1 + θ − u·g)   over the positives g
//   dual     maximise Σ δ over the positives − ½‖Σ δ·y·g‖²
//            where δ ≥ 0, δ ≤ C1 on positives, and both classes have the same total
#pragma once

#include <cstddef>

#include "top_push/vector.h"

namespace ordinal_ext::top_push {

template <typename T>
struct Problem {
  const T* features;     // [rows, columns], contiguous and finite
  const bool* positive;  // [rows], with both classes present
  size_t rows;
  size_t columns;
  double c1;                       // finite and above 0
  const double* counts = nullptr;  // null, or [rows]: how many equal rows each stands for

  const T* row(size_t i) const { return features + i * columns; }

  double count(size_t i) const { return counts ? counts[i] : 1; }
  // The weight of a positive's loss, which bounds its δ.
  double cost(size_t i) const { return count(i) * c1; }

  // The score that row i must reach, counted from θ.
  double margin(size_t i) const { return positive[i] ? 1 : 0; }

  // The first negative with the largest δ.
  size_t heaviest_negative(const Vector& delta) const {
    size_t heaviest = rows;
    for (size_t i = 0; i < rows; ++i) {
      if (!positive[i] && (heaviest == rows || delta[i] > delta[heaviest])) heaviest = i;
    }
    return heaviest;
  }

  // Only differences of rows enter the problem, so features far from 0 lose no precision.
  Vector difference(size_t i, size_t origin) const {
    Vector result(columns);
    for (size_t k = 0; k < columns; ++k) result[k] = double{row(i)[k]} - double{row(origin)[k]};
    return result;
  }

  void add_difference(size_t i, size_t origin, double scale, double* __restrict sum) const {
    const T *to = row(i), *from = row(origin);
    for (size_t k = 0; k < columns; ++k) sum[k] += scale * (double{to[k]} - double{from[k]});
  }

  // Σ δ·y·g, for a δ with the same total in both classes.
  Vector weighted_sum(const Vector& delta, size_t origin) const {
    Vector sum(columns);
    for (size_t i = 0; i < rows; ++i) {
      if (delta[i] != 0) add_difference(i, origin, positive[i] ? delta[i] : -delta[i], sum.data());
    }
    return sum;
  }

  Vector scores(const Vector& u) const {
    return dots(rows, [this](size_t i) { return row(i); }, u);
  }
};

}  // namespace ordinal_ext::top_push
