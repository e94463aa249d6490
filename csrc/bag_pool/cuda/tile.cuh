// A tile of the product, as it lies in shared memory.
#pragma once

#include <cstdint>

#include "bag_pool/cuda/traits.cuh"

namespace ordinal_ext::cuda {

struct alignas(16) Chunk {
  uint32_t words[4];
};

// One step of the product's depth is kStepChunks chunks of each window and filter.
inline constexpr int kStepChunks = 4;
template <class T>
inline constexpr int kChunkDepth = sizeof(Chunk) / sizeof(T);
template <class T>
inline constexpr int kStepDepth = kStepChunks * kChunkDepth<T>;

// A row's chunks are permuted, so that one column of any 8 rows covers all the banks.
__device__ __forceinline__ int swizzled(int row, int column) {
  return row * kStepChunks + (column ^ (row >> 1 & 3));
}

template <class Traits>
struct alignas(128) Stage {
  Chunk windows[Traits::kTileWindows * kStepChunks];
  Chunk filters[Traits::kTileFilters * kStepChunks];
};

// The part of a bag that a split holds.
enum class BagPart : int16_t {
  First,  // the bag starts in this split, and goes on in the next
  Later,  // the bag started in an earlier split
  Whole,
};

// kSubtileWindows rows of a tile. If the bag ends first, the remaining rows repeat its last window.
struct Subtile {
  int64_t bag;
  int64_t origin;        // see `origin_of`
  int64_t first_row;     // of the bag
  int64_t row;           // of the bag, at which the first window starts: negative in the padding
  int rows_left;         // from `row` to the bag's end, capped
  int16_t windows_left;  // from the first window to the end of the part, capped
  BagPart part;

  // Past a split's end: it has no windows, and reads as zeros.
  __device__ __forceinline__ static Subtile idle() { return {0, 0, 0, 0, -1, 0, BagPart::Whole}; }
};

}  // namespace ordinal_ext::cuda
