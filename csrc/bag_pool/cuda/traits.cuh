// All that can be tuned: one struct for each kernel. `python -m tools.sweep` times other values.
#pragma once

#include "common/cuda/launch.cuh"

namespace ordinal_ext::cuda {

// These two follow from the shape of a tensor core's product, and cannot be tuned.
inline constexpr int kGranuleWindows = 8;  // consecutive windows of one bag
inline constexpr int kPanelFilters = kWarpSize;

// `multiply_and_pool`. A block's warps form a grid, kFilterWarps wide and kStrands high. Of each
// tile, a warp computes kPanels panels of filters by kGranules granules of windows.
template <int kFilterWarps_, int kStrands_, int kPanels_, int kGranules_, int kMaxStages_,
          int kResidentBlocks_>
struct PoolTraits {
  static constexpr int kFilterWarps = kFilterWarps_;
  static constexpr int kStrands = kStrands_;
  static constexpr int kPanels = kPanels_;
  static constexpr int kGranules = kGranules_;
  static constexpr int kMaxStages = kMaxStages_;  // a GPU may have room for fewer
  static constexpr int kResidentBlocks = kResidentBlocks_;
  static constexpr int kMaxWaves = 4;        // of blocks; more would only cut more bags
  static constexpr int kLookAheadTiles = 8;  // whose bags are looked up at once

  static constexpr int kThreads = kFilterWarps * kStrands * kWarpSize;
  static constexpr int kTileFilters = kFilterWarps * kPanels * kPanelFilters;
  static constexpr int kTileGranules = kStrands * kGranules;
  static constexpr int kTileWindows = kTileGranules * kGranuleWindows;

  static_assert(2 <= kMaxStages && kMaxStages <= kLookAheadTiles);
  static_assert(kGranules % 2 == 0, "one `ldmatrix` loads two granules");
};

// Doubles need twice the registers.
template <class T>
using ManyFilters = PoolTraits<4, 2, 1, 8, 4, sizeof(T) == 8 ? 1 : 2>;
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

// `gather_rows`. A warp owns kSpan consecutive features of kWarpRows rows.
template <int kPerLane_, int kWarpRows_, int kResidentBlocks_>
struct RowGradientTraits {
  static constexpr int kPerLane = kPerLane_;
  static constexpr int kWarpRows = kWarpRows_;
  static constexpr int kResidentBlocks = kResidentBlocks_;
  static constexpr int kWarpWinners = 128;  // that a warp sifts between two barriers

  static constexpr int kSpan = kPerLane * kWarpSize;
  static constexpr int kTileRows = kWarpRows * kBlockWarps;
};

template <class T>
using RowGradient = RowGradientTraits<4, 4, sizeof(T) == 8 ? 2 : 3>;

}  // namespace ordinal_ext::cuda
