// Lists each bag's rows: from a mask by a scan, and from bag numbers by a sort and a search.
#include "bag_rows/cuda.h"
#include "common/cuda/intrinsics.cuh"
#include "common/cuda/scan.cuh"
#include "common/cuda/search.cuh"
#include "common/cuda/sort.h"

namespace ordinal_ext::cuda {
namespace {

using bag_rows::BatchParams;
using bag_rows::MaskParams;

constexpr int kRowsPerThread = 4;

// A block takes one bag at a time.
__global__ void __launch_bounds__(kBlockThreads) list_kept_rows(const MaskParams params) {
  BlockScan<int>& scan = shared_memory<BlockScan<int>>();
  for (int64_t bag = blockIdx.x; bag < params.bags; bag += gridDim.x) {
    const int64_t first = bag * params.rows;
    int64_t length = 0;
    for (int64_t begin = 0; begin < params.rows; begin += kRowsPerThread * kBlockThreads) {
      const int64_t own = begin + threadIdx.x * kRowsPerThread;
      bool kept[kRowsPerThread];
      int count = 0;
#pragma unroll
      for (int i = 0; i < kRowsPerThread; ++i) {
        kept[i] = own + i < params.rows && params.mask[first + own + i] != 0;
        count += kept[i];
      }
      const Scanned<int> counts = scan.scan(count);
      int64_t kept_before = length + counts.before;
#pragma unroll
      for (int i = 0; i < kRowsPerThread; ++i) {
        const int64_t row = own + i;
        if (row >= params.rows) break;
        const int64_t position = kept[i] ? kept_before : params.rows - 1 - (row - kept_before);
        params.order[first + position] = row;
        kept_before += kept[i];
      }
      length += counts.total;
    }
    if (threadIdx.x == 0) params.lengths[bag] = length;
  }
}

// A key is the place in `offsets` of the row's bag, so one sort serves all samples.
__global__ void __launch_bounds__(kBlockThreads)
    make_bag_keys(const BatchParams params, const SortBuffers buffers) {
  for (int64_t i = grid_thread(); i < params.samples * params.rows; i += grid_threads()) {
    const int64_t sample = i / params.rows, row = i - sample * params.rows, bag = params.batch[i];
    if (bag < 0 || bag >= params.bags) {
      reject("batch[%lld] is %lld, but must be at least 0 and below num_bags, which is %lld\n", row,
             bag, params.bags);
    }
    buffers.keys[i] = sample * (params.bags + 1) + static_cast<uint64_t>(bag);
    buffers.values[i] = row;
  }
}

__global__ void __launch_bounds__(kBlockThreads)
    list_sorted_rows(const BatchParams params, const SortBuffers sorted) {
  for (int64_t i = grid_thread(); i < params.samples * params.rows; i += grid_threads()) {
    params.order[i] = sorted.values[i];
  }
  for (int64_t i = grid_thread(); i < params.samples * (params.bags + 1); i += grid_threads()) {
    const uint64_t* keys = sorted.keys + i / (params.bags + 1) * params.rows;
    const auto earlier = [&](int64_t place) { return keys[place] < static_cast<uint64_t>(i); };
    params.offsets[i] = partition_point(0, params.rows, earlier);
  }
}

}  // namespace

void list_bag_rows(const MaskParams& params, const Context& context) {
  const int64_t blocks = striding_blocks(context, params.bags * kBlockThreads);
  launch(context, list_kept_rows, {blocks, sizeof(BlockScan<int>)}, params);
}

void list_bag_rows(const BatchParams& params, const Context& context) {
  const int64_t rows = params.samples * params.rows, offsets = params.samples * (params.bags + 1);
  SortBuffers buffers{};
  if (rows > 0) {
    buffers = {context.allocate<uint64_t>(rows), context.allocate<int64_t>(rows),
               context.allocate<uint64_t>(rows), context.allocate<int64_t>(rows)};
    launch(context, make_bag_keys, {striding_blocks(context, rows)}, params, buffers);
    sort_pairs(context, buffers, rows, 0, count_bits(offsets));
  }
  const int64_t blocks = striding_blocks(context, std::max(rows, offsets));
  launch(context, list_sorted_rows, {blocks}, params, buffers);
}

}  // namespace ordinal_ext::cuda
