// The hinge between two buckets of floats that are nearly in order.
//
// The pairs form a matrix, which is cut into square tiles. Away from a band along its diagonal, a
// tile's pairs are all active or all inactive, and only the tiles of that band compare scores.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <optional>

#include "isa/arrays.h"

OX_BEGIN_TARGET
namespace ordinal_ext::rank_hinge::OX_ISA {

constexpr int kBlock = 16;  // the scores along one side of a tile
constexpr int kBlockVectors = kBlock / kLanes<float>;
constexpr int kMostTilesPerBlock = 10;  // about where sorting catches up

// The least score from a block on, and the greatest up to its end. Both rise from block to block.
struct Extent {
  float floor, ceiling;
};

// One bucket in a pairing. Its last block is filled up with NaN, which pairs with nothing.
struct Side {
  int64_t size;
  const float* scores;
  const Extent* extents;
  int32_t* partners;  // each score's active ones, 0 at first

  int64_t blocks() const { return ceil_div(size, kBlock); }
};

inline void find_extents(const float* scores, int64_t blocks, Extent* extents) {
  float ceiling = -INFINITY, floor = INFINITY;
  for (int64_t block = 0; block < blocks; ++block) {
    Vector<float> highest = broadcast(-INFINITY), negated_lowest = highest;
    OX_UNROLL
    for (int v = 0; v < kBlockVectors; ++v) {
      const Vector<float> some = load(scores + block * kBlock + v * kLanes<float>);
      highest = maximum(some, highest);
      negated_lowest = maximum(-some, negated_lowest);
    }
    ceiling = maximum(max_of_lanes(highest), ceiling);
    extents[block] = {-max_of_lanes(negated_lowest), ceiling};
  }
  for (int64_t block = blocks; block-- > 0;)
    extents[block].floor = floor = std::min(extents[block].floor, floor);
}

// Rounds `margin + low` up to a float: a pair is_active() exactly when its high score is below
// that.
OX_INLINE void find_limits(double margin, const float* lows, int64_t count,
                           float* __restrict limits) {
  for (int64_t i = 0; i < count; ++i) {
    const double exact = margin + lows[i];
    const float nearest = exact;
    const int32_t bits = bit_cast<int32_t>(nearest), upwards = bits >> 31 | 1;
    limits[i] = bit_cast<float>(bits + (nearest < exact ? upwards : 0));
  }
}

// Adds, to each count of one block, how many of the other block's values are on the active side.
template <bool kOwnIsLow>
OX_INLINE void count_partners(const float* own, const float* other, int32_t* counts) {
  OX_UNROLL
  for (int first = 0; first < kBlock; first += kLanes<float>) {
    const Vector<float> values = load(own + first);
    Vector<int32_t> sums = load(counts + first);
    OX_UNROLL
    for (int j = 0; j < kBlock; ++j) sums -= kOwnIsLow ? other[j] < values : values < other[j];
    store(counts + first, sums);
  }
}

OX_INLINE void add_to_block(int32_t* counts, int32_t more) {
  OX_UNROLL
  for (int i = 0; i < kBlock; i += kLanes<int32_t>) store(counts + i, load(counts + i) + more);
}

// The sum of `shift + score - origin`, once for each active pair.
OX_INLINE double weighted_distances(const Side& side, double shift, double origin) {
  return sum_of(side.size,
                [=](int64_t i) { return side.partners[i] * (shift + side.scores[i] - origin); });
}

// Counts both sides' partners and returns the loss; or nothing, if the band is too wide.
inline std::optional<double> pair_in_tiles(double margin, const Side low, const Side high) {
  constexpr int kLimitsAtOnce = 32 * kBlock;
  alignas(kVectorBytes) float limits[kLimitsAtOnce];
  const int64_t lows = low.blocks() * kBlock, high_blocks = high.blocks();
  int64_t tiles_left = kMostTilesPerBlock * (low.blocks() + high_blocks);

  int64_t band_begin = 0, band_end = 0;  // in blocks of high scores
  for (int64_t i = 0; i < lows; i += kBlock) {
    const Extent extent = low.extents[i / kBlock];
    while (band_end < high_blocks && high.extents[band_end].floor < margin + extent.ceiling)
      ++band_end;
    while (band_begin < band_end && high.extents[band_begin].ceiling < margin + extent.floor)
      add_to_block(high.partners + band_begin++ * kBlock, low.size - i);
    add_to_block(low.partners + i, std::min(band_begin * kBlock, high.size));
    if ((tiles_left -= band_end - band_begin) < 0) return std::nullopt;

    if (i % kLimitsAtOnce == 0)
      find_limits(margin, low.scores + i, std::min<int64_t>(kLimitsAtOnce, lows - i), limits);
    const float* own_limits = limits + i % kLimitsAtOnce;
    for (int64_t j = band_begin * kBlock; j < band_end * kBlock; j += kBlock) {
      count_partners<true>(own_limits, high.scores + j, low.partners + i);
      count_partners<false>(high.scores + j, own_limits, high.partners + j);
    }
  }
  // The least high score pairs with every low score that is active at all. So with that origin,
  // neither sum exceeds the loss times the number of high scores, and a double can spare those
  // bits.
  const double origin = high.extents[0].floor;
  return weighted_distances(low, margin, origin) - weighted_distances(high, 0, origin);
}

}  // namespace ordinal_ext::rank_hinge::OX_ISA
OX_END_TARGET
