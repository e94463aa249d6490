// The two passes of CNNPOR's loss over its rows. Each strides over the grid, whether that is one
// block or many, and returns this thread's share of a sum.
#pragma once

#include <cmath>

#include "cnnpor_loss/params.h"
#include "common/cuda/arrays.cuh"
#include "rank_hinge/cuda/pairs.cuh"

namespace ordinal_ext::cuda {

using CnnporParams = cnnpor_loss::Params;

struct GradedRow {
  __device__ __forceinline__ GradedRow(const CnnporParams& params, int64_t row)
      : rank(params.hinge.ranks[row]),
        sample_weight(params.sample_weight.data ? load_as<double>(params.sample_weight, row) : 1),
        classified(is_ranked(params.hinge, rank) && sample_weight != 0 &&
                   !(params.paired && params.paired[row])) {}

  __device__ __forceinline__ double weight(const CnnporParams& params) const {
    if (!classified) return 0;
    return sample_weight *
           (params.class_weight.data ? load_as<double>(params.class_weight, rank) : 1);
  }

  const int64_t rank;
  const double sample_weight;
  const bool classified;  // whether it has a cross-entropy
};

// Sums the weights, and writes the hinge's own ranks if it has any.
__device__ __forceinline__ double weigh_rows(const CnnporParams& params, int64_t* hinge_ranks) {
  double total = 0;
  for (int64_t i = grid_thread(); i < params.hinge.size; i += grid_threads()) {
    const GradedRow row(params, i);
    if (!cnnpor_loss::is_valid_weight(row.sample_weight) && row.rank != params.hinge.ignore_index) {
      reject("sample_weight is bad at position %lld: each must be finite and at least 0\n", i);
    }
    // A rank that is out of range stays, so that the hinge reports it.
    const bool hidden = row.sample_weight == 0 || (params.paired && row.classified);
    if (hinge_ranks) hinge_ranks[i] = hidden ? params.hinge.ignore_index : row.rank;
    total += row.weight(params);
  }
  return total;
}

// The neighbouring lanes that share a row: a power of two, with up to 4 grades each if a warp
// allows.
__host__ __device__ inline int lanes_per_row(int64_t grades) {
  int lanes = 1;
  while (lanes < kWarpSize && 4 * lanes < grades) lanes *= 2;
  return lanes;
}

// Sums the weighted cross-entropies, writes their gradient, and weighs the hinge's.
template <class Real>
__device__ __forceinline__ double classify_rows(const CnnporParams& params, double divisor) {
  const int64_t size = params.hinge.size;
  const int grades = static_cast<int>(params.hinge.num_ranks);
  const int lanes = lanes_per_row(grades), own = lane() % lanes;
  const double scale = 1 / divisor;
  double sum = 0;
  // A warp stays whole for its shuffles: lanes past the end repeat the last row, and write nothing.
  for (int64_t thread = grid_thread(); thread - lane() < size * lanes; thread += grid_threads()) {
    const int64_t i = min(thread >> (__ffs(lanes) - 1), size - 1);
    const GradedRow row(params, i);
    const auto logit = [&](int64_t k) { return load_as<Real>(params.logits, i * grades + k); };

    Real highest = -INFINITY, total = 0;
    for (int k = own; k < grades; k += lanes) highest = std::fmax(highest, logit(k));
    for (int other = 1; other < lanes; other *= 2) {
      highest = std::fmax(highest, __shfl_sync(kAllLanes, highest, lane() ^ other));
    }
    for (int k = own; k < grades; k += lanes) total += std::exp(logit(k) - highest);
    for (int other = 1; other < lanes; other *= 2) {
      total += __shfl_sync(kAllLanes, total, lane() ^ other);
    }
    if (thread >= size * lanes) continue;

    const double weight = row.weight(params);
    const Real factor = weight * scale, per_odds = factor / total;
    for (int k = own; k < grades; k += lanes) {
      const Real gradient = std::exp(logit(k) - highest) * per_odds - (k == row.rank ? factor : 0);
      store<Real>(params.logit_gradient, i * grades + k, row.classified ? gradient : 0);
    }
    if (own != 0) continue;
    if (row.classified) sum += weight * (std::log(total) + (highest - logit(row.rank)));
    store<Real>(params.row_weights, i, factor);
    static_cast<Real*>(params.hinge.gradient)[i] *= static_cast<Real>(params.hinge_weight);
  }
  return sum;
}

// Adds the cross-entropy to the hinge's loss, which the output holds.
template <class Real>
__device__ __forceinline__ void add_to_hinge(const CnnporParams& params, double entropy) {
  Real& loss = *static_cast<Real*>(params.hinge.loss);
  loss = entropy + params.hinge_weight * loss;
}

}  // namespace ordinal_ext::cuda
