// What the backward kernels know of a winner. They count winners as the elements of `indices`.
#pragma once

#include "bag_pool/cuda/bag_table.cuh"
#include "bag_pool/cuda/traits.cuh"
#include "common/cuda/intrinsics.cuh"
#include "common/cuda/numeric.cuh"

namespace ordinal_ext::cuda {

// A bag's rows, counted as in the table, and kept within x.
struct BagRows {
  int64_t first;
  int64_t length;

  __device__ __forceinline__ BagRows(const Bags& bags, int64_t bag) {
    first = at_most(first_row_of(bags, bag), bags.total_rows());
    const int64_t room = bags.layout == Layout::Padded ? bags.rows : bags.rows - first;
    length = at_most(length_of(bags, bag), room);
  }
};

// The rows of a winning window. Its tap t is row `row + t` of the bag, if that exists.
struct WinningWindow {
  int64_t row;
  int first_tap = 0;
  int end_tap = 0;
  bool exists = false;  // it may exist and lie in the padding

  __device__ __forceinline__ WinningWindow(const BackwardProblem& problem, const BagRows& rows,
                                           int64_t winner) {
    const int64_t index = problem.indices[winner];
    exists = 0 <= index && index < problem.windows_in(rows.length);
    row = exists ? index - problem.padding : 0;
    if (!exists) return;
    first_tap = static_cast<int>(max(-row, int64_t{0}));
    end_tap = static_cast<int>(min(rows.length - row, problem.window));
  }
};

// The gradient before the activation.
template <class T>
__device__ __forceinline__ RealOf<T> winner_gradient(const BackwardProblem& problem,
                                                     int64_t winner) {
  const auto read = [&](const void* array) -> RealOf<T> {
    return sizeof(T) == 2 && problem.wide ? load<float>(array, winner) : load<T>(array, winner);
  };
  return bag_pool::activation_backward(problem.activation, read(problem.grad_values),
                                       read(problem.values));
}

}  // namespace ordinal_ext::cuda
