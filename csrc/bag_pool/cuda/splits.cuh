// How the windows are dealt out to warps, and where their results go.
#pragma once

#include "bag_pool/cuda/bag_table.cuh"
#include "bag_pool/cuda/candidate.cuh"
#include "bag_pool/cuda/tile.cuh"
#include "common/cuda/context.h"
#include "common/cuda/numeric.cuh"

namespace ordinal_ext::cuda {

inline constexpr int64_t kMostSplitSlots = INT32_MAX;  // see `Candidate`

// The subtiles of a group's bags, end to end, are cut into equal splits, whatever the bags.
// Only the device knows how many there are, so the last splits may get none.
struct Splits {
  int64_t group_begin;
  int64_t group_end;
  int64_t length;

  __device__ __forceinline__ int64_t begin(int split) const {
    return min(group_begin + split * length, group_end);
  }
  __device__ __forceinline__ int64_t end(int split) const { return begin(split + 1); }
  __device__ __forceinline__ int holding(int64_t subtile) const {
    return static_cast<int>((subtile - group_begin) / length);
  }
};

// What the product and `combine_splits` share.
template <class Real>
struct SplitPlan : ForwardProblem {
  int64_t group_bags;
  int group_splits;
  int split_tile_subtiles;  // a split's length is a multiple of this
  const int64_t* first_subtiles;
  int64_t* first_bags;     // [groups, group_splits]: of each split that is not empty
  Candidate<Real>* parts;  // [kinds of `BagPart`, groups, group_splits, top, filters], best first

  __device__ __forceinline__ Splits splits_of(int group) const {
    const int64_t begin = first_subtiles[group * group_bags];
    const int64_t end = first_subtiles[(group + 1) * group_bags];
    const int64_t tiles = ceil_div(end - begin, int64_t{group_splits} * split_tile_subtiles);
    return {begin, end, tiles * split_tile_subtiles};
  }

  __device__ __forceinline__ int64_t& first_bag(int group, int split) const {
    return first_bags[int64_t{group} * group_splits + split];
  }

  // A filter's candidates lie `filters` apart.
  __device__ __forceinline__ Candidate<Real>* part(BagPart kind, int group, int split,
                                                   int64_t filter) const {
    const int64_t list = (static_cast<int>(kind) * groups + group) * group_splits + split;
    return parts + list * top * filters + filter;
  }

  // `result` counts the elements of `values`.
  __device__ __forceinline__ void write(int64_t result, Real value, int64_t index) const {
    store_as(wide ? DType::Float32 : dtype, values, result, value);
    if (indices) indices[result] = index;
  }

  __device__ __forceinline__ void write_winner(int group, int64_t bag, int64_t filter, int rank,
                                               const Candidate<Real, int64_t>& winner) const {
    const int64_t result = (bag * filters + filter) * top + rank;
    if (!winner.exists()) return write(result, 0, -1);
    Real value = winner.value;
    if (bias) value += load_as<Real>(dtype, bias, group * filters + filter);
    write(result, bag_pool::activate(activation, value), winner.index);
  }
};

// Writes every result that the product left: those of bags that splits cut, and of empty ones.
template <class Real>
void combine(const SplitPlan<Real>& plan, const Context& context);

}  // namespace ordinal_ext::cuda
