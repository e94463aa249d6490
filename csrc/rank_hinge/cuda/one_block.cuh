// The hinge of a training batch, in one launch: one block sorts it in shared memory, then counts.
#pragma once

#include "common/cuda/bitonic.cuh"
#include "rank_hinge/cuda/pairs.cuh"

namespace ordinal_ext::cuda {

template <class Real>
struct HingeBatch {
  static constexpr int kCapacity = 16384 / sizeof(Real);

  BlockScan<double> scan;
  uint64_t keys[kCapacity];  // the lower half of each is its row
  Real scores[kCapacity];

  __device__ __forceinline__ uint32_t row_at(int i) const { return static_cast<uint32_t>(keys[i]); }

  __device__ __forceinline__ void order(int i, int j, bool by_score) {
    const uint64_t first_key = keys[i], second_key = keys[j];
    const Real first = scores[i], second = scores[j];
    const bool scores_decide = by_score && first_key >> kRankShift == second_key >> kRankShift;
    if (scores_decide ? first <= second : first_key < second_key) return;
    keys[i] = second_key;
    keys[j] = first_key;
    scores[i] = second;
    scores[j] = first;
  }
};

// Every thread of the block must call it. Thread 0 writes the loss.
template <class Real>
__device__ __forceinline__ void hinge_of_batch(const HingeParams& params, HingeBatch<Real>& batch) {
  const int size = static_cast<int>(params.size);
  for (int row = threadIdx.x; row < size; row += blockDim.x) {
    batch.keys[row] = rank_key(params, row) | row;
    batch.scores[row] = load_score<Real>(params, row);
  }
  __syncthreads();
  bitonic_sort(size, size, [&](int i, int j) { batch.order(i, j, !params.aligned); });

  // The counts are small enough to wait in the output, exactly, until the divisor is known.
  Real* gradient = static_cast<Real*>(params.gradient);
  PairCounter<Real> counter(params, batch.keys, batch.scores);
  for (int i = threadIdx.x; i < size; i += blockDim.x) gradient[batch.row_at(i)] = counter.visit(i);

  const HingeTotals totals = counter.totals.over_block(batch.scan);
  const double divisor = totals.divisor(params);
  for (int i = threadIdx.x; i < size; i += blockDim.x) gradient[batch.row_at(i)] /= divisor;
  if (threadIdx.x == 0) *static_cast<Real*>(params.loss) = totals.loss / divisor;
  for (int row = threadIdx.x; row < size; row += blockDim.x) check_rank(params, row);
}

// The launch of a kernel that calls `hinge_of_batch`, and could keep so many threads busy.
template <class Real>
Grid hinge_block(int64_t threads) {
  return {1, sizeof(HingeBatch<Real>), threads_of_one_block(threads)};
}

template <class Real>
__global__ void __launch_bounds__(kMostBlockThreads, 1)
    hinge_in_one_block(const HingeParams params) {
  hinge_of_batch(params, shared_memory<HingeBatch<Real>>());
}

}  // namespace ordinal_ext::cuda
