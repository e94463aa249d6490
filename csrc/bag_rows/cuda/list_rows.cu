// Lists each bag's rows: from a mask by a scan, and from bag numbers by a sort and a search.
#include "bag_rows/cuda.h"
#include "bag_rows/cuda/list_kept_rows.cuh"
#include "common/cuda/intrinsics.cuh"
#include "common/cuda/search.cuh"
#include "common/cuda/sort.h"

namespace ordinal_ext::cuda {
namespace {

using bag_rows::BatchParams;
using bag_rows::MaskParams;

struct ContiguousMask {
  __device__ __forceinline__ MaskOfBag mask_of(int64_t bag) const { return {mask, bag * rows, 1}; }

  IntArray mask;
  int64_t rows;
};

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
  list_rows_of_mask(ContiguousMask{params.mask, params.rows},
                    {params.bags, params.rows, params.order, params.lengths}, context);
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
