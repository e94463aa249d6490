// Dense vectors, summed in double and in an order that no instruction set changes.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <vector>

#include "isa/dispatch.h"

namespace ordinal_ext::top_push {

using Vector = std::vector<double>;

// The product of `b` with each of `count` rows.
OX_PER_ISA(void dot_rows(const float* const* rows, size_t count, const Vector& b, double* results))
OX_PER_ISA(void dot_rows(const double* const* rows, size_t count, const Vector& b, double* results))
// Adds `scale * weights[j] * sources[j]` for each j below `count`, in order.
OX_PER_ISA(void add_rows(Vector& target, double scale, const double* weights, const Vector* sources,
                         size_t count))

// The product of `b` with `row_at(i)`, a pointer, for each i below `count`.
template <class RowAt>
Vector dots(size_t count, const RowAt& row_at, const Vector& b) {
  constexpr size_t kBatch = 64;
  Vector results(count);
  decltype(row_at(0)) rows[kBatch];
  for (size_t first = 0; first < count; first += kBatch) {
    const size_t batch = std::min(kBatch, count - first);
    for (size_t i = 0; i < batch; ++i) rows[i] = row_at(first + i);
    OX_DISPATCH(dot_rows(rows, batch, b, &results[first]));
  }
  return results;
}

template <typename T>
double dot(const T* a, const Vector& b) {
  double result;
  OX_DISPATCH(dot_rows(&a, 1, b, &result));
  return result;
}

inline double squared_norm(const Vector& a) { return dot(a.data(), a); }

inline double norm(const Vector& a) { return std::sqrt(squared_norm(a)); }

inline void add_scaled(Vector& target, double scale, const Vector& source) {
  const double one = 1;
  OX_DISPATCH(add_rows(target, scale, &one, &source, 1));
}

inline void add_combination(Vector& target, double scale, const Vector& weights,
                            const std::vector<Vector>& sources) {
  OX_DISPATCH(add_rows(target, scale, weights.data(), sources.data(), sources.size()));
}

}  // namespace ordinal_ext::top_push
