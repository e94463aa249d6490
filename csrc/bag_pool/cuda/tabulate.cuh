// Checks the offsets and lengths, and takes their running sums. This mirrors bag_pool/bags.cpp.
#pragma once

#include "bag_pool/cuda/bag_table.cuh"
#include "bag_pool/cuda/prepare.cuh"
#include "common/cuda/intrinsics.cuh"
#include "common/cuda/scan.cuh"

namespace ordinal_ext::cuda {

using BagScan = BlockScan<int64_t>;

inline constexpr int kBagsPerThread = 8;
inline constexpr int kBagsPerBlock = kBagsPerThread * kBlockThreads;

__device__ __forceinline__ void check_ends(const Bags& bags, int64_t sum_of_lengths) {
  if (bags.layout == Layout::Lengths && sum_of_lengths != bags.rows) {
    reject("lengths must sum to the %lld rows of x, but they sum to %lld\n", bags.rows,
           sum_of_lengths);
  }
  if (!bags.offsets.data) return;
  const int64_t first = bags.offsets[0], last = bags.offsets[bags.count];
  const bool covers = bags.layout == Layout::Offsets;
  if (covers ? first != 0 : first < 0) {
    reject("offsets must start at 0, but offsets[0] is %lld\n", first);
  }
  if (covers ? last != bags.rows : last > bags.rows) {
    reject("offsets must end at the %lld rows of x, but offsets[%lld] is %lld\n", bags.rows,
           bags.count, last);
  }
}

__device__ __forceinline__ int64_t checked_length(const Bags& bags, int64_t bag) {
  int64_t room = bags.rows;
  if (bags.offsets.data) {
    const int64_t begin = bags.offsets[bag], end = bags.offsets[bag + 1];
    if (begin > end) {
      reject("offsets must not decrease, but offsets[%lld] is %lld and offsets[%lld] is %lld\n",
             bag, begin, bag + 1, end);
    }
    // Offsets that rise but leave x are rejected by `check_ends`, and must not overflow first.
    room = begin < 0 || end > bags.rows ? bags.rows : end - begin;
  }
  const int64_t length = bags.lengths.data ? bags.lengths[bag] : room;
  if (length < 0 || length > room) {
    reject(
        "lengths[%lld] is %lld, but must be in the range 0..%lld, the rows that x has for that "
        "bag\n",
        bag, length, room);
  }
  return length;
}

__device__ __forceinline__ void add_bag(Extent& extent, const Problem& problem, int64_t length) {
  extent.rows += length;
  extent.granules += ceil_div(problem.windows_in(length), kGranuleWindows);
}

// Fills in the lengths of this thread's bags, and returns their sums.
__device__ __forceinline__ Extent measure(const Problem& problem,
                                          int64_t (&lengths)[kBagsPerThread]) {
  Extent sum{};
#pragma unroll
  for (int i = 0; i < kBagsPerThread; ++i) {
    const int64_t bag = grid_thread() * kBagsPerThread + i;
    lengths[i] = bag < problem.bags.count ? checked_length(problem.bags, bag) : 0;
    add_bag(sum, problem, lengths[i]);
  }
  return sum;
}

__device__ __forceinline__ Extent sum_block(BagScan& scan, const Extent& own) {
  return {scan.sum(own.rows), scan.sum(own.granules)};
}

__device__ __forceinline__ void write_entry(const Bags& bags, const Prepared& prepared, int64_t bag,
                                            int64_t first_row, int64_t length,
                                            int64_t first_granule) {
  if (prepared.first_granules) prepared.first_granules[bag] = first_granule;
  if (!prepared.table) return;
  prepared.table[bag] = first_row;
  prepared.table[bags.count + 1 + bag] = length;
}

// The work of the grid's first `blocks` blocks.
__device__ __forceinline__ void tabulate_bags(const Problem& problem, const Prepared& prepared,
                                              unsigned blocks) {
  BagScan& scan = shared_memory<BagScan>();
  const Bags& bags = problem.bags;
  Extent before{};
  if (blockIdx.x > 0) {
    for (unsigned block = threadIdx.x; block < blockIdx.x; block += kBlockThreads) {
      before.rows += prepared.block_sums[block].rows;
      before.granules += prepared.block_sums[block].granules;
    }
    before = sum_block(scan, before);
  }
  int64_t lengths[kBagsPerThread];
  const Extent own = measure(problem, lengths);
  before.rows += scan.scan(own.rows).before;
  before.granules += scan.scan(own.granules).before;

#pragma unroll
  for (int i = 0; i < kBagsPerThread; ++i) {
    const int64_t bag = grid_thread() * kBagsPerThread + i;
    if (bag >= bags.count) break;
    const int64_t first_row = bags.layout == Layout::Padded    ? bag * bags.rows
                              : bags.layout == Layout::Lengths ? before.rows
                                                               : bags.offsets[bag];
    write_entry(bags, prepared, bag, first_row, lengths[i], before.granules);
    add_bag(before, problem, lengths[i]);
  }
  if (blockIdx.x == blocks - 1 && threadIdx.x == kBlockThreads - 1) {
    check_ends(bags, before.rows);
    write_entry(bags, prepared, bags.count, bags.total_rows(), 0, before.granules);
  }
}

}  // namespace ordinal_ext::cuda
