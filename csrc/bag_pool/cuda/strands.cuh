// How the windows are dealt out to warps, and where their results go.
#pragma once

#include "bag_pool/cuda/bag_table.cuh"
#include "bag_pool/cuda/candidate.cuh"
#include "bag_pool/cuda/tile.cuh"
#include "common/cuda/context.h"
#include "common/cuda/numeric.cuh"

namespace ordinal_ext::cuda {

// The granules of a group's bags, end to end, are cut into equal runs with no regard to the bags.
// Only the device knows how many there are, so the last strands may get none.
struct Strands {
  int64_t group_begin;
  int64_t group_end;
  int64_t length;

  __device__ __forceinline__ int64_t begin(int strand) const {
    return min(group_begin + strand * length, group_end);
  }
  __device__ __forceinline__ int64_t end(int strand) const { return begin(strand + 1); }
  __device__ __forceinline__ int holding(int64_t granule) const {
    return static_cast<int>((granule - group_begin) / length);
  }
};

// What the product and `finish_bags` share.
template <class Real>
struct StrandPlan : bag_pool::ForwardParams {
  int64_t group_bags;
  int group_strands;
  int strand_tile_granules;  // a strand's length is a multiple of this
  const int64_t* first_granules;
  int64_t* first_bags;      // [groups, group_strands]: of each strand that is not empty
  Candidate<Real>* pieces;  // [kinds of `Piece`, groups, group_strands, top, filters], best first

  __device__ __forceinline__ Strands strands_of(int group) const {
    const int64_t begin = first_granules[group * group_bags];
    const int64_t end = first_granules[(group + 1) * group_bags];
    const int64_t tiles = ceil_div(end - begin, int64_t{group_strands} * strand_tile_granules);
    return {begin, end, tiles * strand_tile_granules};
  }

  __device__ __forceinline__ int64_t& first_bag(int group, int strand) const {
    return first_bags[int64_t{group} * group_strands + strand];
  }

  // A filter's candidates lie `filters` apart.
  __device__ __forceinline__ Candidate<Real>* piece(Piece kind, int group, int strand,
                                                    int64_t filter) const {
    const int64_t list = (static_cast<int>(kind) * groups + group) * group_strands + strand;
    return pieces + list * top * filters + filter;
  }

  // `result` counts the elements of `values`.
  __device__ __forceinline__ void write(int64_t result, Real value, int64_t index) const {
    store_as(wide ? DType::Float32 : dtype, values, result, value);
    indices[result] = index;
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

// Writes every result that the product left: those of bags that strands cut, and of empty ones.
template <class Real>
void finish(const StrandPlan<Real>& plan, const Context& context);

}  // namespace ordinal_ext::cuda
