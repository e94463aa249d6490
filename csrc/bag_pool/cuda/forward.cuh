// The host's side of the forward pass: one workspace, and three launches.
#pragma once

#include <cstddef>

#include "bag_pool/cuda/multiply_and_pool.cuh"
#include "bag_pool/cuda/prepare.cuh"

namespace ordinal_ext::cuda {

// Blocks for each group and tile of filters: the fewest with which the last block ends soonest.
template <class Traits>
int64_t choose_shares(const Problem& problem, int64_t filter_tiles, const Context& context) {
  const int64_t extra_windows = std::max<int64_t>(0, 2 * problem.padding - problem.window + 1);
  const int64_t most_slots =
      problem.bags.total_rows() + problem.bags.count * (extra_windows + kGranuleWindows - 1);
  const int64_t tiles = ceil_div(most_slots / problem.groups, Traits::kTileWindows);
  const int64_t wave = Traits::kResidentBlocks * context.multiprocessors();
  const int64_t columns = problem.groups * filter_tiles;

  int64_t best = 1, best_time = INT64_MAX;
  for (int waves = 1; waves <= Traits::kMaxWaves; ++waves) {
    const int64_t shares = std::clamp<int64_t>(waves * wave / columns, 1, tiles);
    // A block's start and end cost about as much as a tile.
    const int64_t time = ceil_div(shares * columns, wave) * (ceil_div(tiles, shares) + 1);
    if (time < best_time) best = shares, best_time = time;
  }
  return std::max(best, ceil_div(most_slots, 1 << 30));  // an int must hold a strand's slots
}

struct SharedMemoryPlan {
  int stages;
  int scratch_offset;
  size_t bytes;
};

// The scratch if it fits, and then as many stages as cost no resident block.
template <class Traits>
SharedMemoryPlan plan_shared_memory(bool aligned, int scratch, const Context& context) {
  const int room =
      context.attribute(cudaDevAttrMaxSharedMemoryPerMultiprocessor) / Traits::kResidentBlocks -
      context.attribute(cudaDevAttrReservedSharedMemoryPerBlock);
  const int fixed = offsetof(TileMemory<Traits>, stages);
  const int stage = sizeof(Stage<Traits>) + (aligned ? 0 : sizeof(Overhang<Traits>));
  if (fixed + 2 * stage + scratch > room) scratch = 0;
  const int stages = std::clamp((room - fixed - scratch) / stage, 2, int{Traits::kMaxStages});
  const int pipeline = fixed + stages * stage;
  return {stages, scratch ? pipeline : 0, static_cast<size_t>(pipeline + scratch)};
}

template <class T, class Traits, bool kTensorCores, template <class> class Reduction>
void run_forward(const bag_pool::ForwardParams& params, const Context& context) {
  using Real = RealOf<T>;
  constexpr bool kNeedsScratch = Reduction<Real>::kNeedsScratch;
  const int64_t filter_tiles = ceil_div(params.filters, Traits::kTileFilters);
  const int64_t steps = std::max<int64_t>(1, ceil_div(params.depth(), kStepDepth<T>));
  const int64_t shares = choose_shares<Traits>(params, filter_tiles, context);
  const int64_t strands = params.groups * shares * Traits::kStrands;
  const RowShape row_shape = RowShape::of<T>(params.bags);
  const int scratch = Traits::kPanels * Traits::kThreads * params.top * sizeof(Candidate<Real>);
  const SharedMemoryPlan shared =
      plan_shared_memory<Traits>(row_shape.aligned, kNeedsScratch ? scratch : 0, context);
  const int kinds_of_piece = kNeedsScratch && !shared.scratch_offset ? 3 : 2;

  const auto [packed_filters, pieces, first_granules, first_bags, block_sums] =
      context.allocate_together<Chunk, Candidate<Real>, int64_t, int64_t, Extent>(
          params.groups * filter_tiles * steps * Traits::kTileFilters * kStepChunks,
          kinds_of_piece * strands * params.top * params.filters, params.bags.count + 1, strands,
          count_block_sums(params.bags));
  prepare(params,
          {params.table, first_granules, packed_filters, block_sums, Traits::kTileFilters,
           static_cast<int>(filter_tiles), static_cast<int>(steps), kTensorCores},
          context);

  StrandPlan<Real> strand_plan{params,
                               params.bags_per_group(),
                               static_cast<int>(shares * Traits::kStrands),
                               Traits::kGranules,
                               first_granules,
                               first_bags,
                               pieces};
  if (params.table) strand_plan.bags.use_table(params.table);
  const PoolPlan<Real> plan{strand_plan,
                            packed_filters,
                            static_cast<int>(steps),
                            static_cast<int>(filter_tiles),
                            shared.stages,
                            shared.scratch_offset,
                            row_shape};
  launch(context, multiply_and_pool<T, Traits, kTensorCores, Reduction>,
         {params.groups * shares * filter_tiles, shared.bytes, Traits::kThreads}, plan);
  finish(strand_plan, context);
}

// One file instantiates each of these, so that they compile side by side.
template <template <class> class TraitsOf, template <class> class Reduction>
void run_variant(const bag_pool::ForwardParams& params, const Context& context) {
  with_element_type(params.dtype, [&](auto zero) {
    using T = decltype(zero);
    if constexpr (std::is_same_v<T, float>) {
      if (params.allow_tf32) return run_forward<T, TraitsOf<T>, true, Reduction>(params, context);
    }
    run_forward<T, TraitsOf<T>, sizeof(T) == 2, Reduction>(params, context);
  });
}

void run_max_of_few_filters(const bag_pool::ForwardParams& params, const Context& context);
void run_top_k(const bag_pool::ForwardParams& params, const Context& context);

}  // namespace ordinal_ext::cuda
