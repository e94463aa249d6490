#include "bag_pool/cuda.h"
#include "bag_pool/cuda/prepare.cuh"
#include "bag_pool/cuda/tabulate.cuh"
#include "common/check.h"
#include "common/cuda/numeric.cuh"

namespace ordinal_ext::cuda {
namespace {

// Lays out one step of one tile of filters as the product wants it, filled up with zeros.
template <class T>
__device__ __forceinline__ void pack_filters(const Problem& problem, const Prepared& prepared,
                                             unsigned slab) {
  constexpr int kDepth = kStepDepth<T>;
  const unsigned tile = slab / prepared.steps;
  const int64_t group_begin = tile / prepared.filter_tiles * problem.filters;
  const int64_t first_filter = int64_t{tile % prepared.filter_tiles} * prepared.tile_filters;
  const int depth = threadIdx.x % kDepth;
  const WindowElement element(problem, slab % prepared.steps * kDepth + depth);
  const T* __restrict__ weight = static_cast<const T*>(problem.weight);
  T* __restrict__ packed = reinterpret_cast<T*>(prepared.packed_filters) +
                           int64_t{slab} * prepared.tile_filters * kDepth + depth % kChunkDepth<T>;
#pragma unroll 4
  for (int row = threadIdx.x / kDepth; row < prepared.tile_filters; row += kBlockThreads / kDepth) {
    const int64_t filter = first_filter + row;
    const bool exists = filter < problem.filters && element.tap < problem.window;
    T value = exists ? weight[element.in_weight(problem, group_begin + filter)] : T{};
    if constexpr (std::is_same_v<T, float>) {
      if (prepared.tf32 && has_tensor_cores()) value = __uint_as_float(round_to_tf32(value));
    }
    packed[swizzled(row, depth / kChunkDepth<T>) * kChunkDepth<T>] = value;
  }
}

__global__ void __launch_bounds__(kBlockThreads, resident_blocks())
    sum_bags(const Problem problem, Extent* sums) {
  int64_t lengths[kBagsPerThread];
  const Extent sum = sum_block(shared_memory<BagScan>(), measure(problem, lengths));
  if (threadIdx.x == 0) sums[blockIdx.x] = sum;
}

__global__ void __launch_bounds__(kBlockThreads, resident_blocks())
    tabulate_and_pack(const Problem problem, const Prepared prepared, unsigned table_blocks) {
  if (blockIdx.x < table_blocks) return tabulate_bags(problem, prepared, table_blocks);
  const unsigned slab = blockIdx.x - table_blocks;
  switch (problem.dtype) {
    case DType::Float32:
      return pack_filters<float>(problem, prepared, slab);
    case DType::Float64:
      return pack_filters<double>(problem, prepared, slab);
    default:
      return pack_filters<uint16_t>(problem, prepared, slab);
  }
}

}  // namespace

int64_t count_block_sums(const Bags& bags) {
  return std::max<int64_t>(0, ceil_div(bags.count, kBagsPerBlock) - 1);
}

void check_depth(const Problem& problem) {
  OX_CHECK(std::max(problem.window, problem.depth()) <= WindowElement::kMaxDepth,
           "weight has a window of ", problem.window, " rows of ", problem.bags.features,
           " features, but on CUDA a filter has at most ", WindowElement::kMaxDepth, " elements");
}

void prepare(const Problem& problem, const Prepared& prepared, const Context& context) {
  const int64_t sums = count_block_sums(problem.bags);
  if (sums > 0) launch(context, sum_bags, {sums, sizeof(BagScan)}, problem, prepared.block_sums);
  const int64_t slabs = problem.groups * prepared.filter_tiles * prepared.steps;
  launch(context, tabulate_and_pack, {sums + 1 + slabs, sizeof(BagScan)}, problem, prepared,
         static_cast<unsigned>(sums + 1));
}

void write_bag_table(const Problem& problem, int64_t* table, const Context& context) {
  Prepared prepared{};
  prepared.table = table;
  prepared.block_sums = context.allocate<Extent>(count_block_sums(problem.bags));
  prepare(problem, prepared, context);
}

}  // namespace ordinal_ext::cuda
