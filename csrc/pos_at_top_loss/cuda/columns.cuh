// How a block works on [rows, tasks] arrays. Its threads form a matrix too, with a column for each
// task of a tile. So a thread keeps to one task, while a warp reads neighbouring addresses.
#pragma once

#include "common/cuda/intrinsics.cuh"
#include "common/cuda/launch.cuh"

namespace ordinal_ext::cuda {

class Columns {
 public:
  struct alignas(16) Slot {
    char bytes[16];
  };

  static Grid grid(int64_t blocks, int threads) {
    return {blocks, threads * sizeof(Slot), threads};
  }

  __device__ __forceinline__ explicit Columns(int64_t tasks)
      : width(static_cast<int>(tasks < blockDim.x ? tasks + (tasks == 0) : blockDim.x)),
        height(blockDim.x / width),
        column(threadIdx.x % width),
        row(threadIdx.x / width),
        tasks_(tasks) {}

  __device__ __forceinline__ int64_t tiles() const { return ceil_div(tasks_, width); }

  // This thread's task in a tile, or -1 if it has none.
  __device__ __forceinline__ int64_t task(int64_t tile) const {
    const int64_t task = tile * width + column;
    return row < height && task < tasks_ ? task : -1;
  }

  // Combines the values of each column, in a fixed order. Every thread of the block must call it,
  // and each then sees what the others of its column wrote before.
  template <class T, class Combine>
  __device__ __forceinline__ T reduce(T value, const Combine& combine) const {
    static_assert(sizeof(T) <= sizeof(Slot));
    if (height == 1) return value;
    T* values = &shared_memory<T>();
    for (int rows = height; rows > 1;) {
      const int lower = (rows + 1) / 2;
      if (row >= lower && row < rows) values[threadIdx.x] = value;
      __syncthreads();
      if (row + lower < rows) value = combine(value, values[threadIdx.x + lower * width]);
      rows = lower;
    }
    if (row == 0) values[column] = value;
    __syncthreads();
    value = values[column];
    __syncthreads();  // so that the next call may overwrite the values
    return value;
  }

  template <class T>
  __device__ __forceinline__ T sum(T value) const {
    return reduce(value, [](T a, T b) { return a + b; });
  }

  const int width, height;
  const int column, row;  // of this thread; the few past the last whole row stay idle

 private:
  const int64_t tasks_;
};

}  // namespace ordinal_ext::cuda
