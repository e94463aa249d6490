// Solves the TopPush problem to a certified duality gap.
#pragma once

#include "top_push/problem.h"

namespace ordinal_ext::top_push {

struct Solution {
  Vector delta;  // [rows], feasible
  Vector u;      // [columns], already rounded to the features' type
  double theta;
  double gap;  // (primal at u − dual at δ) / dual: above `tol` only where rounding forbids less
};

// How much work the active set may do on all rows, before it goes on with clusters of them.
double budget_for(size_t rows, size_t columns);

// `start` is any finite δ: zeros, or an earlier solution. Defined for float and double.
template <typename T>
Solution solve(const Problem<T>& problem, const Vector& start, double tol, double budget);

}  // namespace ordinal_ext::top_push
