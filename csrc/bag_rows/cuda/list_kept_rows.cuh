// Lists the rows that a mask keeps, by a scan. A `Mask` is whatever has `mask_of(bag)`.
#pragma once

#include "common/cuda/intrinsics.cuh"
#include "common/cuda/scan.cuh"
#include "common/dtype.h"

namespace ordinal_ext::cuda {

struct MaskOfBag {
  IntArray elements;  // null if no row is kept
  int64_t first;
  int64_t stride;

  __device__ __forceinline__ bool keeps(int64_t row) const {
    return elements.data && elements[first + row * stride] != 0;
  }
};

// As in `bag_rows::MaskParams`.
struct RowLists {
  int64_t bags;
  int64_t rows;
  int64_t* order;
  int64_t* lengths;
};

// A block takes one bag at a time.
template <class Mask>
__global__ void __launch_bounds__(kBlockThreads)
    list_kept_rows(const Mask mask, const RowLists lists) {
  constexpr int kRowsPerThread = 4;
  BlockScan<int>& scan = shared_memory<BlockScan<int>>();
  for (int64_t bag = blockIdx.x; bag < lists.bags; bag += gridDim.x) {
    const int64_t first = bag * lists.rows;
    const MaskOfBag own_mask = mask.mask_of(bag);
    int64_t length = 0;
    for (int64_t begin = 0; begin < lists.rows; begin += kRowsPerThread * kBlockThreads) {
      const int64_t own = begin + threadIdx.x * kRowsPerThread;
      bool kept[kRowsPerThread];
      int count = 0;
#pragma unroll
      for (int i = 0; i < kRowsPerThread; ++i) {
        kept[i] = own + i < lists.rows && own_mask.keeps(own + i);
        count += kept[i];
      }
      const Scanned<int> counts = scan.scan(count);
      int64_t kept_before = length + counts.before;
#pragma unroll
      for (int i = 0; i < kRowsPerThread; ++i) {
        const int64_t row = own + i;
        if (row >= lists.rows) break;
        const int64_t position = kept[i] ? kept_before : lists.rows - 1 - (row - kept_before);
        lists.order[first + position] = row;
        kept_before += kept[i];
      }
      length += counts.total;
    }
    if (threadIdx.x == 0) lists.lengths[bag] = length;
  }
}

template <class Mask>
void list_rows_of_mask(const Mask& mask, const RowLists& lists, const Context& context) {
  const int64_t blocks = striding_blocks(context, lists.bags * kBlockThreads);
  launch(context, list_kept_rows<Mask>, {blocks, sizeof(BlockScan<int>)}, mask, lists);
}

}  // namespace ordinal_ext::cuda
