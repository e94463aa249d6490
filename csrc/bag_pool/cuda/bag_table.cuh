// Where the kernels find a bag's rows. With the bags in a table, every layout looks alike.
#pragma once

#include "bag_pool/cuda/problem.h"
#include "common/cuda/launch.cuh"

namespace ordinal_ext::cuda {

using bag_pool::Bags;
using bag_pool::Layout;
using bag_pool::Problem;

// These need `Bags::use_table`. Rows are counted as in the table: a padded batch end to end.
__device__ __forceinline__ int64_t first_row_of(const Bags& bags, int64_t bag) {
  if (bags.layout == Layout::Padded) return bag * bags.rows;
  return static_cast<const int64_t*>(bags.offsets.data)[bag];
}

__device__ __forceinline__ int64_t length_of(const Bags& bags, int64_t bag) {
  return static_cast<const int64_t*>(bags.lengths.data)[bag];
}

// `order`, and the table in a backward pass, come from our own ops and are not checked again. They
// are only kept from leading outside x.
__device__ __forceinline__ int64_t at_most(int64_t count, int64_t most) {
  return static_cast<uint64_t>(count) < static_cast<uint64_t>(most) ? count : most;
}

__device__ __forceinline__ int64_t ordered_row(const Bags& bags, int64_t position) {
  return at_most(bags.order[position], bags.rows - 1);
}

// The offset from x from which a bag's rows are counted, or those that `order` names.
__device__ __forceinline__ int64_t origin_of(const Bags& bags, const RowStorage& storage,
                                             int64_t bag, int64_t first_row) {
  if (storage.origins) return storage.origins[bag];
  if (bags.layout == Layout::Padded) return bag * bags.bag_stride;
  return bags.order ? 0 : first_row * bags.row_stride;
}

// The offset of a bag's row from its origin.
__device__ __forceinline__ int64_t row_offset(const Bags& bags, int64_t first_row, int64_t row) {
  return (bags.order ? ordered_row(bags, first_row + row) : row) * bags.row_stride;
}

// A window's elements are ordered by tap, then by feature; an element's place there is its depth.
struct WindowElement {
  static constexpr int kMaxDepth = 1 << 30;  // so that an int has room to step past the end

  __device__ __forceinline__ WindowElement(const Problem& problem, unsigned depth) {
    const auto features = static_cast<unsigned>(problem.bags.features);
    const auto window = static_cast<unsigned>(problem.window);
    // A depth past the window's end gets a tap that no window has.
    tap = depth >= features * window ? window : window == 1 ? 0 : depth / features;
    feature = depth - tap * features;
  }

  __device__ __forceinline__ int64_t in_weight(const Problem& problem, int64_t filter) const {
    return (filter * problem.bags.features + feature) * problem.window + tap;
  }

  int tap;
  int feature;
};

}  // namespace ordinal_ext::cuda
