// All that can be tuned: one struct for each kernel. `python -m tools.sweep` times other values.
#pragma once

#include "common/cuda/launch.cuh"

namespace ordinal_ext::cuda {

// These two follow from the shape of a tensor core's product, and cannot be tuned.
inline constexpr int kSubtileWindows = 8;  // consecutive windows of one bag
inline constexpr int kPanelFilters = kWarpSize;

// `multiply_and_pool`. A block's warps form a grid, kFilterWarps wide and kSplits high. Of each
// tile, a warp computes kPanels panels of filters by kSubtiles subtiles of windows.
template <int kFilterWarps_, int kSplits_, int kPanels_, int kSubtiles_, int kMaxStages_,
          int kResidentBlocks_>
struct PoolTraits {
  static constexpr int kFilterWarps = kFilterWarps_;
  static constexpr int kSplits = kSplits_;
  static constexpr int kPanels = kPanels_;
  static constexpr int kSubtiles = kSubtiles_;
  static constexpr int kMaxStages = kMaxStages_;  // a GPU may have room for fewer
  static constexpr int kResidentBlocks = kResidentBlocks_;
  static constexpr int kMaxWaves = 4;  // of blocks, for one band; more would only cut more bags
  static constexpr int kLookAheadTiles = 8;  // whose bags are looked up at once

  static constexpr int kThreads = kFilterWarps * kSplits * kWarpSize;
  static constexpr int kTileFilters = kFilterWarps * kPanels * kPanelFilters;
  static constexpr int kTileSubtiles = kSplits * kSubtiles;
  static constexpr int kTileWindows = kTileSubtiles * kSubtileWindows;

  static_assert(2 <= kMaxStages && kMaxStages < kLookAheadTiles);
  static_assert(kSubtiles % 2 == 0, "one `ldmatrix` loads two subtiles");
};

// Doubles need twice the registers.
template <class T>
using ManyFilters = PoolTraits<4, 2, 1, 8, 4, sizeof(T) == 8 ? 1 : 2>;
// For tensor cores: a warp's tile of 64 by 64 takes one `ldmatrix` for every four products.
template <class T>
using LargeWarpTiles = PoolTraits<2, 2, 2, 8, 4, 2>;
template <class T>
using FewFilters = PoolTraits<1, 4, 1, 4, 4, sizeof(T) == 8 ? 2 : 4>;
inline constexpr int kMostOfFewFilters = 64;

// `sum_winners`. A warp owns kSpan consecutive elements of one filter's gradient.
template <int kPerLane_, int kLoadsInFlight_>
struct FilterGradientTraits {
  static constexpr int kPerLane = kPerLane_;
  static constexpr int kLoadsInFlight = kLoadsInFlight_;  // windows loaded before the first is used
  static constexpr int kResidentBlocks = 4;
  static constexpr int kBlocksPerMultiprocessor = 8;  // the bags are sliced until there are so many

  static constexpr int kSpan = kPerLane * kWarpSize;
};

template <class T>
using FilterGradient = FilterGradientTraits<4, sizeof(T) == 8 ? 2 : 4>;

// `sum_rows`. A warp owns kSpan consecutive features of a slice of the sorted terms.
template <int kPerLane_, int kLoadsInFlight_, int kResidentBlocks_>
struct RowGradientTraits {
  static constexpr int kPerLane = kPerLane_;
  static constexpr int kLoadsInFlight = kLoadsInFlight_;  // terms loaded before the first is used
  static constexpr int kResidentBlocks = kResidentBlocks_;

  static constexpr int kSpan = kPerLane * kWarpSize;
};

template <class T>
using RowGradient = RowGradientTraits<4, 4, sizeof(T) == 8 ? 2 : 3>;

}  // namespace ordinal_ext::cuda
