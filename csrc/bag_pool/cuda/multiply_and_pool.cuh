// The forward pass's main kernel: a pipelined, tiled product that pools in registers.
#pragma once

#include "bag_pool/cuda/reductions.cuh"
#include "bag_pool/cuda/strands.cuh"
#include "bag_pool/cuda/window_copier.cuh"
#include "common/cuda/search.cuh"

namespace ordinal_ext::cuda {

template <class Real>
struct PoolPlan : StrandPlan<Real> {
  const Chunk* packed_filters;
  int steps;  // of the product's depth
  int filter_tiles;
  int stages;
  int scratch_offset;  // in shared memory, or 0 if the reduction's scratch is among the pieces
  RowShape row_shape;
};

// A launch may have room for fewer stages. Their overhangs follow them, if the rows need any.
template <class Traits>
struct TileMemory {
  Strands strands;
  Granule granules[2 * Traits::kLookAheadTiles][Traits::kTileGranules];
  Stage<Traits> stages[Traits::kMaxStages];
};

// One block's pass over its strands, for one tile of filters.
template <class T, class Traits, class Product, class Reduction>
class PoolingBlock {
 public:
  using Real = RealOf<T>;

  __device__ __forceinline__ explicit PoolingBlock(const PoolPlan<Real>& plan)
      : plan_(plan),
        memory_(shared_memory<TileMemory<Traits>>()),
        copier_(plan, plan.row_shape, plan.packed_filters),
        first_slab_((group() * plan.filter_tiles + filter_tile()) * plan.steps),
        has_filters_(first_filter() < plan.filters) {}

  // The copies run `stages - 1` steps ahead of the arithmetic, from one tile into the next.
  __device__ __forceinline__ void run() {
    const Strands strands = plan_.strands_of(group());
    const int64_t granules = strands.end(first_strand()) - strands.begin(first_strand());
    tiles_ = static_cast<int>(ceil_div(granules, Traits::kGranules));
    if (tiles_ == 0) return;
    if (threadIdx.x == 0) memory_.strands = strands;
    look_up_granules(strands, 0);
    __syncthreads();

    Reduction reductions[Traits::kPanels];
#pragma unroll
    for (int p = 0; p < Traits::kPanels; ++p) reductions[p].start(scratch(p));
    for (int tile = 0, step = 1 - plan_.stages; tile < tiles_; ++tile, step = 0) {
      Panels panels;
      for (; step < plan_.steps; ++step) {
        if (step >= 0) wait_for_oldest_stage();
        start_copies();
        if (step >= 0 && has_filters_) Product::add(memory_.stages[oldest_stage()], panels);
        stage_ = oldest_stage();
      }
      if (has_filters_) pool(tile, panels, reductions);
      if (tile % kLookAhead == 0 && tile + kLookAhead < tiles_) {
        look_up_granules(memory_.strands, tile + kLookAhead);
      }
    }
  }

 private:
  using Panels = typename Product::Panels;
  using Warp = WarpTile<Traits>;
  static constexpr int kLookAhead = Traits::kLookAheadTiles;

  // Neighbouring blocks read the same rows, and so find them in the cache.
  __device__ __forceinline__ unsigned filter_tile() const {
    return blockIdx.x % plan_.filter_tiles;
  }
  __device__ __forceinline__ unsigned strands_before() const {
    return blockIdx.x / plan_.filter_tiles * Traits::kStrands;
  }
  __device__ __forceinline__ int group() const { return strands_before() / plan_.group_strands; }
  __device__ __forceinline__ int first_strand() const {
    return strands_before() % plan_.group_strands;
  }

  __device__ __forceinline__ int64_t first_filter() const {
    return int64_t{filter_tile()} * Traits::kTileFilters + Warp::first_filter();
  }
  __device__ __forceinline__ int64_t own_filter(int panel) const {
    return first_filter() + panel * kPanelFilters + panel_filter(quad_lane());
  }

  __device__ __forceinline__ Granule* granules_of(int tile) const {
    return memory_.granules[static_cast<unsigned>(tile) % (2 * kLookAhead)];
  }

  // Fills the half of `granules` that no warp still needs, and that no copy has yet reached.
  __device__ __forceinline__ void look_up_granules(const Strands& strands, int first_tile) const {
#pragma unroll 1
    for (unsigned i = threadIdx.x; i < kLookAhead * Traits::kTileGranules; i += Traits::kThreads) {
      const int tile = first_tile + i / Traits::kTileGranules, row = i % Traits::kTileGranules;
      granules_of(tile)[row] = look_up(strands, first_strand() + row / Traits::kGranules,
                                       tile * Traits::kGranules + row % Traits::kGranules);
    }
  }

  __device__ __forceinline__ Granule look_up(const Strands& strands, int strand, int place) const {
    const int64_t begin = strands.begin(strand), end = strands.end(strand), granule = begin + place;
    if (granule >= end) return Granule::idle();
    const int64_t* firsts = plan_.first_granules;
    const int64_t bag =
        partition_point(group() * plan_.group_bags, (group() + 1) * plan_.group_bags,
                        [&](int64_t b) { return firsts[b + 1] <= granule; });
    if (place == 0 && filter_tile() == 0) plan_.first_bag(group(), strand) = bag;

    const int64_t length = length_of(plan_.bags, bag);
    const int64_t index = (granule - firsts[bag]) * kGranuleWindows, row = index - plan_.padding;
    const int64_t windows =
        min(plan_.windows_in(length) - index, (end - granule) * kGranuleWindows);
    return {bag,
            first_row_of(plan_.bags, bag),
            row,
            static_cast<int>(min(length - row, plan_.window + kGranuleWindows)),
            static_cast<int16_t>(min(windows, int64_t{INT16_MAX})),
            firsts[bag] < begin     ? Piece::Later
            : firsts[bag + 1] > end ? Piece::First
                                    : Piece::Whole};
  }

  __device__ __forceinline__ int oldest_stage() const {
    return stage_ + 1 == plan_.stages ? 0 : stage_ + 1;
  }

  __device__ __forceinline__ Overhang<Traits>& overhang(int stage) const {
    return reinterpret_cast<Overhang<Traits>*>(&memory_.stages[0] + plan_.stages)[stage];
  }

  __device__ __forceinline__ void start_copies() {
    constexpr int kChunks = Traits::kTileFilters * kStepChunks;
    if (copied_tile_ < tiles_) {
      Stage<Traits>& stage = memory_.stages[stage_];
      const Chunk* filters = plan_.packed_filters + int64_t{first_slab_ + copied_step_} * kChunks;
#pragma unroll
      for (int i = 0; i < kChunks; i += Traits::kThreads) {
        if (i + Traits::kThreads > kChunks && i + threadIdx.x >= kChunks) break;
        copy_async<16>(&stage.filters[i + threadIdx.x], &filters[i + threadIdx.x], true);
      }
      copier_.start(granules_of(copied_tile_), copied_step_, stage, overhang(stage_));
      if (++copied_step_ == plan_.steps) copied_step_ = 0, ++copied_tile_;
    }
    commit_copies();
  }

  __device__ __forceinline__ void wait_for_oldest_stage() const {
    wait_for_stages<Traits::kMaxStages>();
    copier_.finish(memory_.stages[oldest_stage()], overhang(oldest_stage()));
    __syncthreads();
  }

  template <int kStages>
  __device__ __forceinline__ void wait_for_stages() const {
    if constexpr (kStages > 2) {
      if (plan_.stages < kStages) return wait_for_stages<kStages - 1>();
    }
    wait_for_copies<kStages - 2>();
  }

  __device__ __forceinline__ Scratch<Real> scratch(int panel) const {
    const int size = own_filter(panel) < plan_.filters ? static_cast<int>(plan_.top) : 0;
    if (!Reduction::kNeedsScratch || size == 0) return {};
    if (plan_.scratch_offset == 0) return {piece(Piece::Whole, panel), plan_.filters, size};
    char* bytes = reinterpret_cast<char*>(&memory_) + plan_.scratch_offset;
    return {reinterpret_cast<Candidate<Real>*>(bytes) + panel * Traits::kThreads + threadIdx.x,
            Traits::kPanels * Traits::kThreads, size};
  }

  __device__ __forceinline__ Candidate<Real>* piece(Piece kind, int panel) const {
    return plan_.piece(kind, group(), first_strand() + Warp::strand(), own_filter(panel));
  }

  // A granule lies in one bag, so a warp's lanes meet the same ends of bags, and never diverge.
  __device__ __forceinline__ void pool(int tile, Panels& panels,
                                       Reduction (&reductions)[Traits::kPanels]) const {
    const Granule* granules = granules_of(tile) + Warp::first_granule();
    const int slot = tile * Traits::kGranules * kGranuleWindows;
#pragma unroll 1
    for (int begin = 0, end; begin < Traits::kGranules; begin = end) {
      const Granule& granule = granules[begin];
      const int windows_left = granule.windows_left;
      if (windows_left == 0) return;
      end = begin + (windows_left + kGranuleWindows - 1) / kGranuleWindows;
#pragma unroll
      for (int p = 0; p < Traits::kPanels; ++p) {
        reductions[p].add(panels[p], begin, min(end, int{Traits::kGranules}), slot, windows_left);
        if (end > Traits::kGranules) continue;
        reductions[p].finish([&](int rank, const Candidate<Real>& winner) {
          write(granule, slot + begin * kGranuleWindows, p, rank, winner);
        });
      }
    }
  }

  __device__ __forceinline__ void write(const Granule& granule, int granule_slot, int panel,
                                        int rank, const Candidate<Real>& winner) const {
    if (own_filter(panel) >= plan_.filters) return;
    if (granule.piece != Piece::Whole) {
      piece(granule.piece, panel)[rank * plan_.filters] = winner;
      return;
    }
    plan_.write_winner(group(), granule.bag, own_filter(panel), rank,
                       winner.in_bag(granule.row + plan_.padding - granule_slot));
  }

  const PoolPlan<Real>& plan_;
  TileMemory<Traits>& memory_;
  WindowCopier<T, Traits> copier_;
  const unsigned first_slab_;  // of the packed filters, which have one for each tile and step
  const bool has_filters_;     // the last tile of filters may leave a warp none
  int tiles_ = 0;
  // The next copies: their stage, and their place in the product.
  int stage_ = 0, copied_tile_ = 0, copied_step_ = 0;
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
