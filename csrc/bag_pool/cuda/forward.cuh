// The host's side of the forward pass: one workspace, and three launches.
#pragma once

#include <cstddef>

#include "bag_pool/cuda/multiply_and_pool.cuh"
#include "bag_pool/cuda/prepare.cuh"

namespace ordinal_ext::cuda {

// How many tiles of filters the L2 cache can keep while the rows stream by. Where only a few fit,
// it is better that a wave of blocks shares each tile of rows.
template <class Traits>
int64_t choose_band_tiles(int64_t steps, const Context& context) {
  constexpr int64_t kFewestTiles = 16;
  const int64_t room = context.attribute(cudaDevAttrL2CacheSize) / 4;
  const int64_t tile_bytes = steps * sizeof(Stage<Traits>::filters);
  return std::max(room / tile_bytes, kFewestTiles);
}

// Blocks for each group and tile of filters: the fewest with which the last block ends soonest.
// Each band of filters must have a wave of its own, or it would share the cache with the next.
template <class Traits>
int64_t choose_row_blocks(const ForwardProblem& problem, int64_t filter_tiles, int64_t bands,
                          const Context& context) {
  const int64_t extra_windows = std::max<int64_t>(0, 2 * problem.padding - problem.window + 1);
  const int64_t slots =
      problem.expected_rows + problem.bags.count * (extra_windows + kSubtileWindows - 1);
  const int64_t tiles = ceil_div(slots / problem.groups, Traits::kTileWindows);
  const int64_t wave = Traits::kResidentBlocks * context.multiprocessors();
  const int64_t columns = problem.groups * filter_tiles;

  int64_t best = 1, best_time = INT64_MAX;
  for (int64_t waves = bands; waves < bands + Traits::kMaxWaves; ++waves) {
    const int64_t blocks = std::clamp<int64_t>(waves * wave / columns, 1, tiles);
    // A block's start and end cost about as much as a tile.
    const int64_t time = ceil_div(blocks * columns, wave) * (ceil_div(tiles, blocks) + 1);
    if (time < best_time) best = blocks, best_time = time;
  }
  return std::max(best, ceil_div(2 * slots, kMostSplitSlots));
}

struct SharedMemoryPlan {
  int stages;
  int scratch_offset;
  size_t bytes;
};

// The scratch if it fits, and then as many stages as cost no resident block.
template <class Traits>
SharedMemoryPlan plan_shared_memory(bool direct, int scratch, const Context& context) {
  const int room =
      context.attribute(cudaDevAttrMaxSharedMemoryPerMultiprocessor) / Traits::kResidentBlocks -
      context.attribute(cudaDevAttrReservedSharedMemoryPerBlock);
  const int fixed = offsetof(TileMemory<Traits>, stages);
  const int stage = sizeof(Stage<Traits>) + (direct ? 0 : sizeof(SecondChunks<Traits>));
  if (fixed + 2 * stage + scratch > room) scratch = 0;
  const int stages = std::clamp((room - fixed - scratch) / stage, 2, int{Traits::kMaxStages});
  const int pipeline = fixed + stages * stage;
  return {stages, scratch ? pipeline : 0, static_cast<size_t>(pipeline + scratch)};
}

template <class T, class Traits, bool kTensorCores, template <class> class Reduction>
void run_forward(const ForwardProblem& problem, const Preparation& prepare,
                 const Context& context) {
  using Real = RealOf<T>;
  constexpr bool kNeedsScratch = Reduction<Real>::kNeedsScratch;
  const int64_t filter_tiles = ceil_div(problem.filters, Traits::kTileFilters);
  const int64_t steps = std::max<int64_t>(1, ceil_div(problem.depth(), kStepDepth<T>));
  const int64_t band_tiles = std::min(choose_band_tiles<Traits>(steps, context), filter_tiles);
  const int64_t row_blocks =
      choose_row_blocks<Traits>(problem, filter_tiles, ceil_div(filter_tiles, band_tiles), context);
  const int64_t splits = problem.groups * row_blocks * Traits::kSplits;
  const RowShape row_shape = RowShape::of<T>(problem);
  const int scratch = Traits::kPanels * Traits::kThreads * problem.top * sizeof(Candidate<Real>);
  const SharedMemoryPlan shared =
      plan_shared_memory<Traits>(row_shape.is_direct(), kNeedsScratch ? scratch : 0, context);
  const int kinds_of_part = kNeedsScratch && !shared.scratch_offset ? 3 : 2;

  const auto [packed_filters, parts, first_subtiles, first_bags, block_sums] =
      context.allocate_together<Chunk, Candidate<Real>, int64_t, int64_t, Extent>(
          problem.groups * filter_tiles * steps * Traits::kTileFilters * kStepChunks,
          kinds_of_part * splits * problem.top * problem.filters, problem.bags.count + 1, splits,
          count_block_sums(problem.bags.count));
  prepare({block_sums, first_subtiles, packed_filters, Traits::kTileFilters,
           static_cast<int>(filter_tiles), static_cast<int>(steps), kTensorCores});

  const SplitPlan<Real> split_plan{problem,
                                   problem.bags_per_group(),
                                   static_cast<int>(row_blocks * Traits::kSplits),
                                   Traits::kSubtiles,
                                   first_subtiles,
                                   first_bags,
                                   parts};
  const PoolPlan<Real> plan{split_plan,
                            packed_filters,
                            static_cast<int>(steps),
                            static_cast<int>(filter_tiles),
                            static_cast<int>(band_tiles),
                            shared.stages,
                            shared.scratch_offset,
                            row_shape};
  launch(context, multiply_and_pool<T, Traits, kTensorCores, Reduction>,
         {problem.groups * row_blocks * filter_tiles, shared.bytes, Traits::kThreads}, plan);
  combine(split_plan, context);
}

// One file instantiates each of these, so that they compile side by side.
template <template <class> class PlainTraits, template <class> class TensorTraits,
          template <class> class Reduction>
void run_variant(const ForwardProblem& problem, const Preparation& prepare,
                 const Context& context) {
  with_element_type(problem.dtype, [&](auto zero) {
    using T = decltype(zero);
    if constexpr (sizeof(T) <= 4) {
      if (sizeof(T) == 2 || problem.allow_tf32) {
        return run_forward<T, TensorTraits<T>, true, Reduction>(problem, prepare, context);
      }
    }
    if constexpr (sizeof(T) >= 4) {
      run_forward<T, PlainTraits<T>, false, Reduction>(problem, prepare, context);
    }
  });
}

void run_max_of_few_filters(const ForwardProblem& problem, const Preparation& prepare,
                            const Context& context);
void run_top_k(const ForwardProblem& problem, const Preparation& prepare, const Context& context);

}  // namespace ordinal_ext::cuda
