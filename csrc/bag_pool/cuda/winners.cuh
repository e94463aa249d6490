// What the backward kernels know of a winner. They count winners as the elements of `indices`.
#pragma once

#include "bag_pool/cuda/bag_table.cuh"
#include "bag_pool/cuda/traits.cuh"
#include "common/cuda/intrinsics.cuh"
#include "common/cuda/numeric.cuh"

namespace ordinal_ext::cuda {

using bag_pool::BackwardParams;

// The rows of a winning window. Its tap t is row `row + t` of the bag, if that exists.
struct WinningWindow {
  int64_t first_row;  // of the bag
  int64_t row;
  int first_tap = 0;
  int end_tap = 0;
  bool exists = false;  // it may exist and lie in the padding

  __device__ __forceinline__ WinningWindow(const BackwardParams& params, int64_t bag,
                                           int64_t winner) {
    const Bags& bags = params.bags;
    const int64_t index = params.indices[winner];
    first_row = at_most(first_row_of(bags, bag), bags.total_rows());
    const int64_t room = bags.layout == Layout::Padded ? bags.rows : bags.rows - first_row;
    const int64_t length = at_most(length_of(bags, bag), room);
    exists = 0 <= index && index < params.windows_in(length);
    row = exists ? index - params.padding : 0;
    if (!exists) return;
    first_tap = static_cast<int>(max(-row, int64_t{0}));
    end_tap = static_cast<int>(min(length - row, params.window));
  }
};

// The gradient before the activation.
template <class T>
__device__ __forceinline__ RealOf<T> winner_gradient(const BackwardParams& params, int64_t winner) {
  const auto read = [&](const void* array) -> RealOf<T> {
    return sizeof(T) == 2 && params.wide ? load<float>(array, winner) : load<T>(array, winner);
  };
  return bag_pool::activation_backward(params.activation, read(params.grad_values),
                                       read(params.values));
}

}  // namespace ordinal_ext::cuda
