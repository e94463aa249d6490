// A warp's responses in registers. A response goes through the same operations in the same order
// wherever it lies in a tile, which is why a bag has the same bits in any batch.
#pragma once

#include <cmath>

#include "bag_pool/cuda/tile.cuh"
#include "common/cuda/intrinsics.cuh"
#include "common/cuda/numeric.cuh"

namespace ordinal_ext::cuda {

// A panel of filters by a few subtiles, laid out as a tensor core leaves them. The filters are the
// product's rows, so that a thread's own registers run along the windows. Four neighbouring lanes,
// a quad, share four filters, and each has two windows of every subtile.
inline constexpr int kQuadLanes = 4;
inline constexpr int kQuadFilters = 4;
inline constexpr int kLaneWindows = 2;

__device__ __forceinline__ int quad_lane() { return lane() % kQuadLanes; }
__device__ __forceinline__ int panel_filter(int i) { return lane() / kQuadLanes + 8 * i; }
__device__ __forceinline__ int subtile_window(int quad_lane, int i) {
  return quad_lane * kLaneWindows + i;
}

template <class Real, int kSubtiles>
struct Panel {
  Real fragments[kSubtiles][2][4] = {};

  __device__ __forceinline__ Real& at(int subtile, int filter, int window) {
    return fragments[subtile][filter / 2][filter % 2 * 2 + window];
  }
};

// Where a warp's part of the tile begins.
template <class Traits>
struct WarpTile {
  __device__ __forceinline__ static int split() { return warp() / Traits::kFilterWarps; }
  __device__ __forceinline__ static int first_subtile() { return split() * Traits::kSubtiles; }
  __device__ __forceinline__ static int first_window() { return first_subtile() * kSubtileWindows; }
  __device__ __forceinline__ static int first_filter() {
    return warp() % Traits::kFilterWarps * Traits::kPanels * kPanelFilters;
  }
};

// Rows that are a multiple of 8 apart have the same permutation of their chunks.
template <class Operand>
__device__ __forceinline__ const Operand* rows_on(const Operand* first, int rows) {
  return first + rows * kStepChunks * (sizeof(Chunk) / sizeof(Operand));
}

// Fused multiply-adds.
template <class T, class Traits>
struct PlainProduct {
  using Real = RealOf<T>;
  using Panels = Panel<Real, Traits::kSubtiles>[Traits::kPanels];

  __device__ __forceinline__ static void add(const Stage<Traits>& stage, Panels& panels) {
    using Warp = WarpTile<Traits>;
    constexpr int kWidth = sizeof(Chunk) / sizeof(Real);
    constexpr int kFilters = Traits::kPanels * kQuadFilters;
    using Operand = Vector<T, kWidth>;
#pragma unroll 1  // unrolled, it spills registers
    for (int depth = 0; depth < kStepDepth<T>; depth += kWidth) {
      const auto operand = [&](const Chunk* chunks, int row) {
        const Chunk* chunk = &chunks[swizzled(row, depth / kChunkDepth<T>)];
        return reinterpret_cast<const Operand*>(chunk) + depth % kChunkDepth<T> / kWidth;
      };
      const Operand* first_filter = operand(stage.filters, Warp::first_filter() + panel_filter(0));
      const Operand* first_window =
          operand(stage.windows, Warp::first_window() + subtile_window(quad_lane(), 0));
      Operand filters[kFilters];
#pragma unroll
      for (int f = 0; f < kFilters; ++f) filters[f] = *rows_on(first_filter, 8 * f);
#pragma unroll
      for (int w = 0; w < Traits::kSubtiles * kLaneWindows; ++w) {
        const int subtile = w / kLaneWindows, i = w % kLaneWindows;
        const Operand window = *rows_on(first_window, subtile * kSubtileWindows + i);
#pragma unroll
        for (int k = 0; k < kWidth; ++k) {
#pragma unroll
          for (int f = 0; f < kFilters; ++f) {
            Real& sum = panels[f / kQuadFilters].at(subtile, f % kQuadFilters, i);
            sum = fma(widen(window.elements[k]), widen(filters[f].elements[k]), sum);
          }
        }
      }
    }
  }
};

// Tensor cores. Half precision and TF32 lay their operands out alike, byte for byte.
template <class T, class Traits>
struct TensorProduct {
  using Panels = Panel<float, Traits::kSubtiles>[Traits::kPanels];

  __device__ __forceinline__ static void add(const Stage<Traits>& stage, Panels& panels) {
    using Warp = WarpTile<Traits>;
    constexpr int kHalves = 2 * Traits::kPanels;  // one instruction takes half a panel
#pragma unroll
    for (int column = 0; column < kStepChunks; column += 2) {
      const Chunk* filters =
          &stage.filters[swizzled(Warp::first_filter() + lane() % 16, column + lane() / 16)];
      const Chunk* windows = &stage.windows[swizzled(
          Warp::first_window() + lane() / 16 * 8 + lane() % 8, column + lane() / 8 % 2)];
      uint32_t a[kHalves][4];
#pragma unroll
      for (int h = 0; h < kHalves; ++h) load_matrices(a[h], rows_on(filters, 16 * h));
#pragma unroll
      for (int subtile = 0; subtile < Traits::kSubtiles; subtile += 2) {
        uint32_t b[4];
        load_matrices(b, rows_on(windows, subtile * kSubtileWindows));
        if constexpr (std::is_same_v<T, float>) {  // the filters were rounded as they were packed
#pragma unroll
          for (uint32_t& word : b) word = round_to_tf32(__uint_as_float(word));
        }
#pragma unroll
        for (int h = 0; h < kHalves; ++h) {
          multiply_add<T>(panels[h / 2].fragments[subtile][h % 2], a[h], b[0], b[1]);
          multiply_add<T>(panels[h / 2].fragments[subtile + 1][h % 2], a[h], b[2], b[3]);
        }
      }
    }
  }
};

}  // namespace ordinal_ext::cuda
