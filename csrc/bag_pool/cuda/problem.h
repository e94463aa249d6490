// The pooling as the kernels take it, which is a little more general than the op. `maxsim` needs
// the rest.
#pragma once

#include <cstdint>

#include "bag_pool/params.h"
#include "common/cuda/context.h"

namespace ordinal_ext::cuda {

struct RowStorage {
  // Of x and its gradient. If it is not the problem's, one of the two is float32 and the other a
  // half type, rows are converted as they are read, and `top` and `window` are 1.
  DType dtype;
  // Null, or each bag's offset from x. `bag_stride` or `row_stride` must then divide its terms.
  const int64_t* origins = nullptr;
};

// The bags come from `Bags::use_table`. `indices` may be null.
struct ForwardProblem : bag_pool::ForwardParams {
  RowStorage storage;
  int64_t expected_rows;  // of all bags together, which sizes the grid
};

// The bags come from `Bags::use_table`.
struct BackwardProblem : bag_pool::BackwardParams {
  RowStorage storage;
  bool bags_overlap = false;
};

void pool_backward(const BackwardProblem& problem, const Context& context);

}  // namespace ordinal_ext::cuda
