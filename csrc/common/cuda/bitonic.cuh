// A block's sort in shared memory.
#pragma once

#include <cuda_runtime.h>

namespace ordinal_ext::cuda {

// Sorts `size` elements in segments of `segment`, which is a power of two or else all of them.
// `order(i, j)` puts the lesser of two at i. Every thread of the block must call it.
//
// The network's comparators all point one way, so those past `size` can be left out.
template <class Order>
__device__ __forceinline__ void bitonic_sort(int size, int segment, const Order& order) {
  for (int run = 1; run < segment; run *= 2) {
    for (int distance = run; distance > 0; distance /= 2) {
      for (int comparator = threadIdx.x;; comparator += blockDim.x) {
        const int i = 2 * comparator - (comparator & (distance - 1));
        if (i >= size) break;
        const int j = distance == run ? i ^ (2 * run - 1) : i + distance;
        if (j < size) order(i, j);
      }
      __syncthreads();
    }
  }
}

}  // namespace ordinal_ext::cuda
