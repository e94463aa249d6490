// The kernels of the first launch. They find the bags through a `Locator`, which has
//
//   kBagsPerThread
//   locate(bag)  checks the bag, and returns an entry that has its `length`.
//   write(bag, entry, rows_before)  puts it in the table. `rows_before` sums the earlier lengths.
//   finish(rows)  is called once, with the sum of all lengths.
#pragma once

#include "bag_pool/cuda/bag_table.cuh"
#include "bag_pool/cuda/prepare.cuh"
#include "common/cuda/intrinsics.cuh"
#include "common/cuda/numeric.cuh"
#include "common/cuda/scan.cuh"

namespace ordinal_ext::cuda {

using BagScan = BlockScan<int64_t>;

__device__ __forceinline__ void add_bag(Extent& extent, const Problem& problem, int64_t length) {
  extent.rows += length;
  extent.subtiles += ceil_div(problem.windows_in(length), kSubtileWindows);
}

// One thread's bags.
template <class Locator>
struct LocatedBags {
  static constexpr int kCount = Locator::kBagsPerThread;

  __device__ __forceinline__ LocatedBags(const Problem& problem, const Locator& locator) {
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      if (bag(i) < problem.bags.count) entries[i] = locator.locate(bag(i));
      add_bag(sum, problem, entries[i].length);
    }
  }

  __device__ __forceinline__ static int64_t bag(int i) { return grid_thread() * kCount + i; }

  typename Locator::Entry entries[kCount] = {};
  Extent sum{};
};

__device__ __forceinline__ Extent sum_block(BagScan& scan, const Extent& own) {
  return {scan.sum(own.rows), scan.sum(own.subtiles)};
}

// The work of the grid's first `blocks` blocks.
template <class Locator>
__device__ __forceinline__ void tabulate_bags(const Problem& problem, const Locator& locator,
                                              const Prepared& prepared, unsigned blocks) {
  BagScan& scan = shared_memory<BagScan>();
  Extent before{};
  if (blockIdx.x > 0) {
    for (unsigned block = threadIdx.x; block < blockIdx.x; block += kBlockThreads) {
      before.rows += prepared.block_sums[block].rows;
      before.subtiles += prepared.block_sums[block].subtiles;
    }
    before = sum_block(scan, before);
  }
  const LocatedBags<Locator> own(problem, locator);
  before.rows += scan.scan(own.sum.rows).before;
  before.subtiles += scan.scan(own.sum.subtiles).before;

#pragma unroll
  for (int i = 0; i < own.kCount; ++i) {
    if (own.bag(i) >= problem.bags.count) break;
    locator.write(own.bag(i), own.entries[i], before.rows);
    if (prepared.first_subtiles) prepared.first_subtiles[own.bag(i)] = before.subtiles;
    add_bag(before, problem, own.entries[i].length);
  }
  if (blockIdx.x == blocks - 1 && threadIdx.x == kBlockThreads - 1) {
    locator.finish(before.rows);
    if (prepared.first_subtiles) prepared.first_subtiles[problem.bags.count] = before.subtiles;
  }
}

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

template <class Locator>
__global__ void __launch_bounds__(kBlockThreads, resident_blocks(2))
    sum_bags(const Problem problem, const Locator locator, Extent* sums) {
  const Extent sum =
      sum_block(shared_memory<BagScan>(), LocatedBags<Locator>(problem, locator).sum);
  if (threadIdx.x == 0) sums[blockIdx.x] = sum;
}

template <class Locator>
__global__ void __launch_bounds__(kBlockThreads, resident_blocks(2))
    tabulate_and_pack(const Problem problem, const Locator locator, const Prepared prepared,
                      unsigned table_blocks) {
  if (blockIdx.x < table_blocks) return tabulate_bags(problem, locator, prepared, table_blocks);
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

// Of the problem's bags it reads only the count and the features.
template <class Locator>
void prepare(const Problem& problem, const Locator& locator, const Prepared& prepared,
             const Context& context) {
  const int64_t sums = (problem.bags.count - 1) / (Locator::kBagsPerThread * kBlockThreads);
  if (sums > 0) {
    launch(context, sum_bags<Locator>, {sums, sizeof(BagScan)}, problem, locator,
           prepared.block_sums);
  }
  const int64_t slabs = problem.groups * prepared.filter_tiles * prepared.steps;
  launch(context, tabulate_and_pack<Locator>, {sums + 1 + slabs, sizeof(BagScan)}, problem, locator,
         prepared, static_cast<unsigned>(sums + 1));
}

// Only the table, of so many bags.
template <class Locator>
void tabulate(int64_t bags, const Locator& locator, const Context& context) {
  Problem problem{};
  problem.bags.count = bags;
  prepare(problem, locator, {context.allocate<Extent>(count_block_sums(bags))}, context);
}

}  // namespace ordinal_ext::cuda
