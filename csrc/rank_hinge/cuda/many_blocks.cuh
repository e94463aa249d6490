// The hinge of any number of scores: a radix sort, then a count, then the scaling.
#pragma once

#include "common/cuda/ordered_bits.cuh"
#include "common/cuda/sort.h"
#include "rank_hinge/cuda/pairs.cuh"

namespace ordinal_ext::cuda {

// With `first`, row i starts at position i; otherwise the rows keep the order of the last sort.
template <class Real>
__global__ void __launch_bounds__(kBlockThreads)
    make_hinge_keys(const HingeParams params, const SortBuffers buffers, bool first, bool with_rank,
                    bool with_score) {
  for (int64_t i = grid_thread(); i < params.size; i += grid_threads()) {
    const int64_t row = first ? i : buffers.values[i];
    if (with_rank) check_rank(params, row);
    buffers.values[i] = row;
    buffers.keys[i] = (with_rank ? rank_key(params, row) : 0) |
                      (with_score ? ordered_bits(load_score<Real>(params, row)) : 0);
  }
}

template <class Real>
struct SortedScores {
  const uint64_t* keys;
  const int64_t* rows;
  Real* scores;
  double* counts;       // the unscaled gradients
  HingeTotals* totals;  // one for each block of the grid that counts and scales
};

template <class Real>
__global__ void __launch_bounds__(kBlockThreads)
    gather_scores(const HingeParams params, const SortedScores<Real> sorted) {
  for (int64_t i = grid_thread(); i < params.size; i += grid_threads()) {
    sorted.scores[i] = load_score<Real>(params, sorted.rows[i]);
  }
}

// A block takes one slice of the scores, so its threads seldom change bucket.
template <class Real>
__global__ void __launch_bounds__(kBlockThreads)
    count_pairs(const HingeParams params, const SortedScores<Real> sorted) {
  const int64_t slice = ceil_div(params.size, grid_threads()) * kBlockThreads;
  const int64_t begin = blockIdx.x * slice, end = min(begin + slice, params.size);
  PairCounter<Real> counter(params, sorted.keys, sorted.scores);
  for (int64_t i = begin + threadIdx.x; i < end; i += kBlockThreads) {
    sorted.counts[i] = counter.visit(i);
  }
  const HingeTotals totals = counter.totals.over_block(shared_memory<BlockScan<double>>());
  if (threadIdx.x == 0) sorted.totals[blockIdx.x] = totals;
}

// Every block adds up the few totals for itself, which saves a launch.
template <class Real>
__global__ void __launch_bounds__(kBlockThreads, 4)
    scale_hinge(const HingeParams params, const SortedScores<Real> sorted) {
  HingeTotals totals{};
  for (unsigned block = threadIdx.x; block < gridDim.x; block += kBlockThreads) {
    totals.loss += sorted.totals[block].loss;
    totals.pairs += sorted.totals[block].pairs;
  }
  totals = totals.over_block(shared_memory<BlockScan<double>>());
  const double divisor = totals.divisor(params);
  for (int64_t i = grid_thread(); i < params.size; i += grid_threads()) {
    store<Real>(params.gradient, sorted.rows[i], sorted.counts[i] / divisor);
  }
  if (grid_thread() == 0) store<Real>(params.loss, 0, totals.loss / divisor);
}

template <class Real>
SortBuffers sort_scores(const HingeParams& params, const Context& context) {
  const int64_t size = params.size;
  SortBuffers buffers{context.allocate<uint64_t>(size), context.allocate<int64_t>(size),
                      context.allocate<uint64_t>(size), context.allocate<int64_t>(size)};
  int rank_end = kRankShift;
  while (params.num_ranks >> (rank_end - kRankShift)) ++rank_end;

  const auto sort = [&](bool first, bool by_rank, bool by_score) {
    launch(context, make_hinge_keys<Real>, {striding_blocks(context, size)}, params, buffers, first,
           by_rank, by_score);
    sort_pairs(context, buffers, size, by_score ? 0 : kRankShift, by_rank ? rank_end : 64);
  };
  // A float shares a key with its rank. A double fills one, and so needs a sort of its own.
  const bool two_sorts = !params.aligned && sizeof(Real) == 8;
  if (two_sorts) sort(/*first=*/true, /*by_rank=*/false, /*by_score=*/true);
  sort(/*first=*/!two_sorts, /*by_rank=*/true, /*by_score=*/!params.aligned && !two_sorts);
  return buffers;
}

template <class Real>
void run_hinge_in_many_blocks(const HingeParams& params, const Context& context) {
  const SortBuffers buffers = sort_scores<Real>(params, context);
  const int64_t blocks = striding_blocks(context, params.size);
  const SortedScores<Real> sorted{
      buffers.keys, buffers.values, reinterpret_cast<Real*>(buffers.spare_keys),
      reinterpret_cast<double*>(buffers.spare_values), context.allocate<HingeTotals>(blocks)};
  launch(context, gather_scores<Real>, {blocks}, params, sorted);
  launch(context, count_pairs<Real>, {blocks, sizeof(BlockScan<double>)}, params, sorted);
  launch(context, scale_hinge<Real>, {blocks, sizeof(BlockScan<double>)}, params, sorted);
}

}  // namespace ordinal_ext::cuda
