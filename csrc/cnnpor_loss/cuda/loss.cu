// CNNPOR's loss. A training batch is one launch of one block; a larger one has a launch for each
// step.
#include "cnnpor_loss/cuda.h"
#include "cnnpor_loss/cuda/rows.cuh"
#include "rank_hinge/cuda.h"
#include "rank_hinge/cuda/one_block.cuh"

namespace ordinal_ext::cuda {

inline constexpr int64_t kMostLogitsInOneBlock = 1 << 17;

template <class Real>
__global__ void __launch_bounds__(kMostBlockThreads, 1)
    cnnpor_in_one_block(const CnnporParams params, const HingeParams hinge, int64_t* hinge_ranks) {
  auto& batch = shared_memory<HingeBatch<Real>>();
  // The sum's barriers also let every thread see the hinge's ranks.
  const double divisor = params.divisor(batch.scan.sum(weigh_rows(params, hinge_ranks)));
  hinge_of_batch(hinge, batch);
  __syncthreads();
  const double sum = batch.scan.sum(classify_rows<Real>(params, divisor));
  if (threadIdx.x == 0) add_to_hinge<Real>(params, sum / divisor);
}

// One of each for every block of the two passes.
struct BlockSums {
  int blocks;
  double *weights, *entropies;

  __device__ __forceinline__ static void keep(double share, double* sums) {
    const double sum = shared_memory<BlockScan<double>>().sum(share);
    if (threadIdx.x == 0) sums[blockIdx.x] = sum;
  }

  __device__ __forceinline__ double total(const double* sums) const {
    double share = 0;
    for (int block = threadIdx.x; block < blocks; block += kBlockThreads) share += sums[block];
    return shared_memory<BlockScan<double>>().sum(share);
  }
};

__global__ void __launch_bounds__(kBlockThreads, resident_blocks())
    weigh_graded_rows(const CnnporParams params, int64_t* hinge_ranks, const BlockSums sums) {
  sums.keep(weigh_rows(params, hinge_ranks), sums.weights);
}

template <class Real>
__global__ void __launch_bounds__(kBlockThreads, resident_blocks())
    classify_graded_rows(const CnnporParams params, const BlockSums sums) {
  sums.keep(classify_rows<Real>(params, params.divisor(sums.total(sums.weights))), sums.entropies);
}

template <class Real>
__global__ void __launch_bounds__(kBlockThreads, resident_blocks())
    add_cross_entropy(const CnnporParams params, const BlockSums sums) {
  const double divisor = params.divisor(sums.total(sums.weights));
  const double sum = sums.total(sums.entropies);
  if (threadIdx.x == 0) add_to_hinge<Real>(params, sum / divisor);
}

namespace {

template <class Real>
void run(const CnnporParams& params, const Context& context) {
  HingeParams hinge = params.hinge;
  int64_t* hinge_ranks = nullptr;
  if (params.hides_rows_from_hinge()) {
    hinge_ranks = context.allocate<int64_t>(hinge.size);
    hinge.ranks = {hinge_ranks, IntType::Int64};
  }
  const int64_t threads = hinge.size * lanes_per_row(hinge.num_ranks);
  if (hinge.size <= HingeBatch<Real>::kCapacity &&
      hinge.size * hinge.num_ranks <= kMostLogitsInOneBlock) {
    return launch(context, cnnpor_in_one_block<Real>, hinge_block<Real>(threads), params, hinge,
                  hinge_ranks);
  }

  const int blocks = static_cast<int>(striding_blocks(context, threads));
  double* memory = context.allocate<double>(2 * blocks);
  const BlockSums sums{blocks, memory, memory + blocks};
  constexpr size_t kShared = sizeof(BlockScan<double>);
  launch(context, weigh_graded_rows, {blocks, kShared}, params, hinge_ranks, sums);
  run_loss(hinge, context);
  launch(context, classify_graded_rows<Real>, {blocks, kShared}, params, sums);
  launch(context, add_cross_entropy<Real>, {1, kShared}, params, sums);
}

}  // namespace

void run_loss(const CnnporParams& params, const Context& context) {
  params.logits.type == DType::Float64 ? run<double>(params, context) : run<float>(params, context);
}

}  // namespace ordinal_ext::cuda
