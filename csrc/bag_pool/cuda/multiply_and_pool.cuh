// The forward pass's main kernel: a pipelined, tiled product that pools in registers.
#pragma once

#include "bag_pool/cuda/reductions.cuh"
#include "bag_pool/cuda/splits.cuh"
#include "bag_pool/cuda/window_copier.cuh"
#include "common/cuda/search.cuh"

namespace ordinal_ext::cuda {

// What a block works on.
struct BlockPlace {
  int group;
  int filter_tile;
  int first_split;
  unsigned first_slab;  // of the packed filters, which have one for each tile and step
};

template <class Real>
struct PoolPlan : SplitPlan<Real> {
  const Chunk* packed_filters;
  int steps;  // of the product's depth
  int filter_tiles;
  int band_tiles;
  int stages;
  int scratch_offset;  // in shared memory, or 0 if the reduction's scratch is among the parts
  RowShape row_shape;

  // Blocks start in the order of their numbers. They take the tiles of filters a band at a time, so
  // the L2 cache keeps that band, and neighbouring blocks read the same rows.
  __device__ __forceinline__ BlockPlace place_of(unsigned block, int block_splits) const {
    const unsigned row_blocks = this->group_splits / block_splits;
    const int group = block / (row_blocks * filter_tiles);
    const unsigned in_group = block % (row_blocks * filter_tiles);
    const int first_tile = in_group / (row_blocks * band_tiles) * band_tiles;
    const unsigned in_band = in_group - first_tile * row_blocks;
    const int width = min(band_tiles, filter_tiles - first_tile);
    const int tile = first_tile + in_band % width;
    return {group, tile, static_cast<int>(in_band / width) * block_splits,
            static_cast<unsigned>(group * filter_tiles + tile) * steps};
  }
};

// A launch may have room for fewer stages. Their second chunks follow them, if the rows need any.
template <class Traits>
struct TileMemory {
  BlockPlace place;
  Splits splits;
  int tiles;  // these three are here to save registers
  Subtile subtiles[2 * Traits::kLookAheadTiles][Traits::kTileSubtiles];
  Stage<Traits> stages[Traits::kMaxStages];
};

// One block's pass over its splits, for one tile of filters.
template <class T, class Traits, class Product, class Reduction>
class PoolingBlock {
 public:
  using Real = RealOf<T>;

  __device__ __forceinline__ explicit PoolingBlock(const PoolPlan<Real>& plan)
      : plan_(plan),
        memory_(shared_memory<TileMemory<Traits>>()),
        copier_(plan, plan.row_shape, plan.packed_filters) {}

  // The copies run `stages - 1` steps ahead of the arithmetic, from one tile into the next.
  __device__ __forceinline__ void run() {
    if (threadIdx.x == 0) {
      const BlockPlace place = plan_.place_of(blockIdx.x, Traits::kSplits);
      const Splits splits = plan_.splits_of(place.group);
      const int64_t subtiles = splits.end(place.first_split) - splits.begin(place.first_split);
      memory_.place = place;
      memory_.splits = splits;
      memory_.tiles = static_cast<int>(ceil_div(subtiles, Traits::kSubtiles));
    }
    __syncthreads();
    if (memory_.tiles == 0) return;
    has_filters_ = first_filter() < plan_.filters;
    look_up_subtiles(0);
    __syncthreads();

    Reduction reductions[Traits::kPanels];
#pragma unroll
    for (int p = 0; p < Traits::kPanels; ++p) {
      reductions[p].use(scratch(p));
      reductions[p].start();
    }
    for (int tile = 0; tile < memory_.tiles; ++tile) {
      Panels panels;
      multiply(tile == 0 ? 1 - plan_.stages : 0, panels);
      if (has_filters_) pool(tile, panels, reductions);
      const int ahead = tile + kLookAhead;
      if (tile % kLookAhead == 0 && ahead < memory_.tiles) look_up_subtiles(ahead);
    }
  }

 private:
  using Panels = typename Product::Panels;
  using Warp = WarpTile<Traits>;
  static constexpr int kLookAhead = Traits::kLookAheadTiles;
  static constexpr int kFilterChunks = Traits::kTileFilters * kStepChunks;

  __device__ __forceinline__ int group() const { return memory_.place.group; }
  __device__ __forceinline__ int filter_tile() const { return memory_.place.filter_tile; }
  __device__ __forceinline__ int first_split() const { return memory_.place.first_split; }

  __device__ __forceinline__ int64_t first_filter() const {
    return int64_t{filter_tile()} * Traits::kTileFilters + Warp::first_filter();
  }
  __device__ __forceinline__ int64_t own_filter(int panel) const {
    return first_filter() + panel * kPanelFilters + panel_filter(quad_lane());
  }

  __device__ __forceinline__ Subtile* subtiles_of(int tile) const {
    return memory_.subtiles[static_cast<unsigned>(tile) % (2 * kLookAhead)];
  }

  // Fills the half of `subtiles` that no warp still needs, and that no copy has yet reached.
  __device__ __forceinline__ void look_up_subtiles(int first_tile) const {
#pragma unroll 1
    for (unsigned i = threadIdx.x; i < kLookAhead * Traits::kTileSubtiles; i += Traits::kThreads) {
      const int tile = first_tile + i / Traits::kTileSubtiles, row = i % Traits::kTileSubtiles;
      subtiles_of(tile)[row] = look_up(first_split() + row / Traits::kSubtiles,
                                       tile * Traits::kSubtiles + row % Traits::kSubtiles);
    }
  }

  __device__ __forceinline__ Subtile look_up(int split, int place) const {
    const Splits& splits = memory_.splits;
    const int64_t begin = splits.begin(split), end = splits.end(split), subtile = begin + place;
    if (subtile >= end) return Subtile::idle();
    const int64_t* firsts = plan_.first_subtiles;
    const int64_t bag =
        partition_point(group() * plan_.group_bags, (group() + 1) * plan_.group_bags,
                        [&](int64_t b) { return firsts[b + 1] <= subtile; });
    if (place == 0 && filter_tile() == 0) plan_.first_bag(group(), split) = bag;

    const int64_t first_row = first_row_of(plan_.bags, bag), length = length_of(plan_.bags, bag);
    const int64_t index = (subtile - firsts[bag]) * kSubtileWindows, row = index - plan_.padding;
    const int64_t windows =
        min(plan_.windows_in(length) - index, (end - subtile) * kSubtileWindows);
    return {bag,
            origin_of(plan_.bags, plan_.storage, bag, first_row),
            first_row,
            row,
            static_cast<int>(min(length - row, plan_.window + kSubtileWindows)),
            static_cast<int16_t>(min(windows, int64_t{INT16_MAX})),
            firsts[bag] < begin     ? BagPart::Later
            : firsts[bag + 1] > end ? BagPart::First
                                    : BagPart::Whole};
  }

  // One tile's product. Steps below 0 only fill the pipeline. All that is not needed at every step
  // stays out of the main loop, `run_steps`.
  __device__ __forceinline__ void multiply(int step, Panels& panels) {
    while (step < plan_.steps) {
      if (steps_before_seek_ == 0) seek();
      const int end = min(plan_.steps, step + steps_before_seek_);
      steps_before_seek_ -= end - step;
      if (plan_.row_shape.is_direct()) {
        run_steps<true>(step, end, panels);
      } else {
        run_steps<false>(step, end, panels);
      }
      step = end;
    }
  }

  template <bool kDirect>
  __device__ __forceinline__ void run_steps(int step, int end, Panels& panels) {
#pragma unroll 1
    do {
      const int oldest = stage_ + 1 == plan_.stages ? 0 : stage_ + 1;
      if (step >= 0) {
        wait_for_stages<Traits::kMaxStages>();
        if (!kDirect) copier_.finish(memory_.stages[oldest], second_chunks(oldest));
        __syncthreads();
      }
      if (copying_) start_copies<kDirect>();
      commit_copies();
      if (step >= 0 && has_filters_) Product::add(memory_.stages[oldest], panels);
      stage_ = oldest;
    } while (++step < end);
  }

  // Works out where the next copies come from, and for how many steps that holds.
  __device__ __forceinline__ void seek() {
    if (seek_step_ == plan_.steps) seek_step_ = 0, ++copied_tile_;
    if (copied_tile_ == memory_.tiles) {
      copying_ = false;
      steps_before_seek_ = Traits::kMaxStages;  // more than are left
      return;
    }
    const int step = seek_step_;
    const int64_t slab = memory_.place.first_slab + step;
    filters_ = plan_.packed_filters + slab * kFilterChunks + threadIdx.x;
    seek_step_ = copier_.seek(subtiles_of(copied_tile_), step, plan_.steps);
    steps_before_seek_ = seek_step_ - step;
  }

  __device__ __forceinline__ SecondChunks<Traits>& second_chunks(int stage) const {
    return reinterpret_cast<SecondChunks<Traits>*>(&memory_.stages[0] + plan_.stages)[stage];
  }

  template <bool kDirect>
  __device__ __forceinline__ void start_copies() {
    Stage<Traits>& stage = memory_.stages[stage_];
#pragma unroll
    for (int i = 0; i < kFilterChunks; i += Traits::kThreads) {
      if (i + Traits::kThreads > kFilterChunks && i + threadIdx.x >= kFilterChunks) break;
      copy_async<16>(&stage.filters[threadIdx.x] + i, filters_ + i, true);
    }
    filters_ += kFilterChunks;
    if constexpr (kDirect) {
      copier_.start_direct(stage);
    } else {
      copier_.start(subtiles_of(copied_tile_), stage, second_chunks(stage_));
    }
  }

  template <int kStages>
  __device__ __forceinline__ void wait_for_stages() const {
    wait_for_copies<kStages - 2>();
    if constexpr (kStages > 2) {
      if (plan_.stages < kStages) wait_for_stages<kStages - 1>();
    }
  }

  __device__ __forceinline__ Scratch<Real> scratch(int panel) const {
    const int size = own_filter(panel) < plan_.filters ? static_cast<int>(plan_.top) : 0;
    if (!Reduction::kNeedsScratch || size == 0) return {};
    if (plan_.scratch_offset == 0) return {part(BagPart::Whole, panel), plan_.filters, size};
    char* bytes = reinterpret_cast<char*>(&memory_) + plan_.scratch_offset;
    return {reinterpret_cast<Candidate<Real>*>(bytes) + panel * Traits::kThreads + threadIdx.x,
            Traits::kPanels * Traits::kThreads, size};
  }

  __device__ __forceinline__ Candidate<Real>* part(BagPart kind, int panel) const {
    return plan_.part(kind, group(), first_split() + Warp::split(), own_filter(panel));
  }

  // A subtile lies in one bag, so a warp's lanes meet the same ends of bags, and never diverge.
  __device__ __forceinline__ void pool(int tile, Panels& panels,
                                       Reduction (&reductions)[Traits::kPanels]) const {
    const Subtile* subtiles = subtiles_of(tile) + Warp::first_subtile();
    const int slot = tile * Traits::kSubtiles * kSubtileWindows;
#pragma unroll
    for (int p = 0; p < Traits::kPanels; ++p) reductions[p].use(scratch(p));
#pragma unroll 1
    for (int begin = 0, end; begin < Traits::kSubtiles; begin = end) {
      const Subtile& subtile = subtiles[begin];
      const int windows_left = subtile.windows_left;
      if (windows_left == 0) return;
      end = begin + (windows_left + kSubtileWindows - 1) / kSubtileWindows;
#pragma unroll
      for (int p = 0; p < Traits::kPanels; ++p) {
        const int stop = min(end, int{Traits::kSubtiles});
        reductions[p].add(panels[p], begin, stop, slot, windows_left, plan_.indices);
        if (end > Traits::kSubtiles) continue;
        reductions[p].finish([&](int rank, const Candidate<Real>& winner) {
          write(subtile, slot + begin * kSubtileWindows, p, rank, winner);
        });
      }
    }
  }

  __device__ __forceinline__ void write(const Subtile& subtile, int subtile_slot, int panel,
                                        int rank, const Candidate<Real>& winner) const {
    if (own_filter(panel) >= plan_.filters) return;
    if (subtile.part != BagPart::Whole) {
      part(subtile.part, panel)[rank * plan_.filters] = winner;
      return;
    }
    plan_.write_winner(group(), subtile.bag, own_filter(panel), rank,
                       winner.in_bag(subtile.row + plan_.padding - subtile_slot));
  }

  const PoolPlan<Real>& plan_;
  TileMemory<Traits>& memory_;
  WindowCopier<T, Traits, sizeof(T) <= 4 && Reduction::kTakesOtherTypes> copier_;
  bool has_filters_ = false;  // the last tile of filters may leave a warp none
  bool copying_ = true;       // until the last tile's copies have started
  // The next copies: their stage, their tile, and this thread's first chunk of their filters.
  int stage_ = 0, copied_tile_ = 0;
  const Chunk* filters_ = nullptr;
  // The step of that tile at which their addresses are next worked out, and how far off it is.
  int seek_step_ = 0, steps_before_seek_ = 0;
};

template <class T, class Traits, bool kTensorCores, template <class> class Reduction>
__global__ void __launch_bounds__(Traits::kThreads, resident_blocks(Traits::kResidentBlocks))
    multiply_and_pool(const PoolPlan<RealOf<T>> plan) {
  using Pooling = Reduction<RealOf<T>>;
  if constexpr (kTensorCores) {
    if (has_tensor_cores()) {
      return PoolingBlock<T, Traits, TensorProduct<T, Traits>, Pooling>(plan).run();
    }
  }
  PoolingBlock<T, Traits, PlainProduct<T, Traits>, Pooling>(plan).run();
}

}  // namespace ordinal_ext::cuda
