// The forward pass: a pipelined, tiled product whose epilogue keeps each bag's running maximum.
#include <cstddef>

#include "bag_max/cuda.h"
#include "bag_max/cuda/products.cuh"
#include "bag_max/cuda/strands.cuh"
#include "common/check.h"

namespace ordinal_ext::cuda {
namespace {

constexpr int kMinStages = 2;
constexpr int kMaxStages = 4;
constexpr int kWaves = 2;  // of blocks, at most; more would only cut more bags

// Doubles need twice the registers.
template <class T>
constexpr int kResidentBlocks = sizeof(T) == 8 ? 1 : 2;

// What a row of the tile is to the scan.
struct TileRow {
  int64_t position;  // among the windows of all bags
  int64_t bag;
  int64_t index;  // of the window in its bag
  int left;       // windows from this one to the end of its piece, capped; 0 past the strand's end
  Piece piece;
};

// Whatever outlasts a tile is kept here, because the product needs all the registers.
template <class T>
struct TileMemory {
  Candidate<RealOf<T>> best[kBlockThreads];  // of the piece that each thread is scanning
  Window windows[kTile];
  TileRow rows[kTile];
  union {
    Stage<T> stages[kMaxStages];  // a launch may have room for fewer
    Responses<RealOf<T>> responses;
  };

  static constexpr size_t bytes(int stages) {
    return offsetof(TileMemory, stages) + std::max(stages * sizeof(Stage<T>), sizeof(responses));
  }
};

// One block's pass over its share of the windows, for one tile of filters.
template <class T, class Product>
class ForwardBlock {
 public:
  __device__ __forceinline__ explicit ForwardBlock(const ForwardPlan<T>& plan)
      : plan_(plan), memory_(shared_memory<TileMemory<T>>()) {}

  __device__ __forceinline__ void run() {
    memory_.best[threadIdx.x] = Candidate<Real>::none();
    if (threadIdx.x < kTile) place_row();
    for (;;) {
      __syncthreads();
      if (memory_.rows[0].left == 0) return;
      Product product;
      multiply(product);
#pragma unroll
      for (int pass = 0; pass < Responses<Real>::kPasses; ++pass) {
        __syncthreads();
        product.store(memory_.responses, pass);
        __syncthreads();
        scan(pass);
      }
      __syncthreads();
      if (threadIdx.x < kTile) move_row(memory_.rows[threadIdx.x].position + kStrandRows);
    }
  }

 private:
  using Real = RealOf<T>;

  // Neighbouring blocks read the same rows, and so find them in the cache.
  __device__ __forceinline__ int share() const { return blockIdx.x / plan_.filter_tiles; }
  __device__ __forceinline__ int filter_tile() const { return blockIdx.x % plan_.filter_tiles; }

  // The first kTile threads each look after one row of the tile.
  __device__ __forceinline__ int strand_of_row() const {
    return share() * kStrands + threadIdx.x / kStrandRows;
  }

  __device__ __forceinline__ void place_row() {
    const Strands strands(plan_.table.total_windows(), plan_.shares);
    const int strand = strand_of_row(), row = threadIdx.x % kStrandRows;
    // If the strand does cut a bag, it is this same thread that finds out.
    if (filter_tile() == 0 && row == kStrandRows - 1) plan_.cut_bags[strand] = -1;
    memory_.rows[threadIdx.x].bag = 0;
    move_row(strands.begin(strand) + row);
  }

  __device__ __forceinline__ void move_row(int64_t position) {
    const BagTable& table = plan_.table;
    const Strands strands(table.total_windows(), plan_.shares);
    const int64_t begin = strands.begin(strand_of_row()), end = strands.end(strand_of_row());
    TileRow& row = memory_.rows[threadIdx.x];
    if (position >= end) {
      row = {position, 0, 0, 0, Piece::Whole};
      memory_.windows[threadIdx.x] = {};
      return;
    }
    const int64_t bag = table.bag_at_window(position, row.bag);
    const int64_t bag_begin = table.entries[bag].first_window;
    const int64_t bag_end = table.entries[bag + 1].first_window;
    const Piece piece = bag_begin < begin ? Piece::Later
                        : bag_end > end   ? Piece::First
                                          : Piece::Whole;
    const int64_t left = min(min(bag_end, end) - position, int64_t{kTile});
    row = {position, bag, position - bag_begin, static_cast<int>(left), piece};
    memory_.windows[threadIdx.x] = table.window(plan_, bag, position - bag_begin);
    if (filter_tile() == 0 && piece == Piece::First && position == end - 1) {
      plan_.cut_bags[strand_of_row()] = bag;
    }
  }

  // The copies run `stages - 1` steps ahead of the arithmetic, into the stage that it last used.
  __device__ __forceinline__ void multiply(Product& product) {
    const Slab<T>* filters = plan_.packed_filters + int64_t{filter_tile()} * plan_.steps;
    WindowCopier<T> copier(plan_, plan_.copy);
    const int lead = plan_.stages - 1;
    int filling = 0;
    for (int step = -lead; step < plan_.steps; ++step) {
      if (step >= 0) wait_for_oldest_stage();
      if (step < plan_.steps - lead) {
        Stage<T>& stage = memory_.stages[filling];
        copy_slab(stage.filters, filters[step + lead]);
        copier.copy_step(stage.windows, memory_.windows);
      }
      commit_copies();
      filling = filling == lead ? 0 : filling + 1;
      if (step >= 0) product.add(memory_.stages[filling]);
    }
  }

  __device__ __forceinline__ void wait_for_oldest_stage() const {
    if (plan_.stages == kMaxStages) {
      wait_for_copies<kMaxStages - 2>();
    } else {
      wait_for_copies<kMinStages - 2>();
    }
    __syncthreads();
  }

  // A warp's threads walk the same rows, so they never diverge, however short the bags are.
  __device__ __forceinline__ void scan(int pass) {
    constexpr int kRows = Responses<Real>::kRows;
    const int strand = threadIdx.x / kTile, column = threadIdx.x % kTile;
    const int64_t filter = int64_t{filter_tile()} * kTile + column;
    if (filter >= plan_.filters) return;
    const TileRow* rows = &memory_.rows[strand * kStrandRows + pass * kRows];
    const auto& responses = memory_.responses.values[strand];

    Candidate<Real> best = memory_.best[threadIdx.x];
    for (int first = 0; first < kRows && rows[first].left > 0;) {
      const TileRow& row = rows[first];
      const int piece_end = first + row.left, end = min(piece_end, kRows);
      int winner = -1;
#pragma unroll 4
      for (int i = first; i < end; ++i) {
        const Real response = responses[i][column];
        if (bag_max::displaces(response, best.value)) {
          best.value = response;
          winner = i;
        }
      }
      if (winner >= 0) best.index = row.index + (winner - first);
      if (end == piece_end) {
        end_piece(row, share() * kStrands + strand, filter, best);
        best = Candidate<Real>::none();
      }
      first = end;
    }
    memory_.best[threadIdx.x] = best;
  }

  __device__ __forceinline__ void end_piece(const TileRow& row, int strand, int64_t filter,
                                            const Candidate<Real>& best) const {
    if (row.piece == Piece::Whole) {
      plan_.write_winner(row.bag, filter, best);
    } else {
      auto* pieces = row.piece == Piece::First ? plan_.first_pieces : plan_.later_pieces;
      pieces[strand * plan_.filters + filter] = best;
    }
  }

  const ForwardPlan<T>& plan_;
  TileMemory<T>& memory_;
};

template <class T>
__global__ void __launch_bounds__(kBlockThreads, kResidentBlocks<T>)
    multiply_and_pool(const ForwardPlan<T> plan) {
  if constexpr (sizeof(T) == 2) {
    if (has_tensor_cores()) return ForwardBlock<T, TensorProduct<T>>(plan).run();
  }
  ForwardBlock<T, PlainProduct<T>>(plan).run();
}

__global__ void export_table(const BagTable table, int64_t* exported) {
  for (int64_t bag = grid_thread(); bag <= table.count; bag += grid_threads()) {
    exported[bag] = table.entries[bag].first_row;
    exported[table.count + 1 + bag] = table.entries[bag].length;
  }
}

// The deep pipeline, unless it would cost a resident block.
template <class T>
int choose_stages(const Context& context) {
  const size_t room =
      context.attribute(cudaDevAttrMaxSharedMemoryPerMultiprocessor) / kResidentBlocks<T> -
      context.attribute(cudaDevAttrReservedSharedMemoryPerBlock);
  return TileMemory<T>::bytes(kMaxStages) <= room ? kMaxStages : kMinStages;
}

template <class T>
int choose_shares(const Problem& problem, int64_t filter_tiles, const Context& context) {
  const int64_t padding_windows = std::max<int64_t>(0, 2 * problem.padding - problem.window + 1);
  const int64_t most_windows = total_rows(problem.bags) + problem.bags.count * padding_windows;
  const int64_t blocks = kWaves * kResidentBlocks<T> * context.multiprocessors();
  const int64_t shares = std::min(ceil_div(most_windows, kTile), blocks / filter_tiles);
  return static_cast<int>(std::max<int64_t>(1, shares));
}

template <class T>
void run(const bag_max::ForwardParams& params, const Context& context) {
  using Real = RealOf<T>;
  const BagTable table = build_bag_table(params, context);
  OX_CHECK(!params.bags.order && params.top == 1 && params.groups == 1 && !params.wide,
           "this back end takes only plain bags");
  launch(context, export_table, {striding_blocks(context, table.count)}, table, params.table);
  if (table.count == 0 || params.filters == 0) return;

  const int64_t filter_tiles = ceil_div(params.filters, kTile);
  const int64_t steps = ceil_div(params.bags.features * params.window, Slab<T>::kDepth);
  auto* packed = context.allocate<Slab<T>>(filter_tiles * steps);
  if (steps > 0) launch(context, pack_filters<T>, {filter_tiles * steps}, params, steps, packed);

  const int shares = choose_shares<T>(params, filter_tiles, context), strands = shares * kStrands;
  auto* pieces = context.allocate<Candidate<Real>>(2 * strands * params.filters);
  const ForwardPlan<T> plan{params,
                            table,
                            packed,
                            static_cast<int>(steps),
                            static_cast<int>(filter_tiles),
                            shares,
                            choose_stages<T>(context),
                            WindowCopyPlan<T>(params.bags),
                            pieces,
                            pieces + strands * params.filters,
                            context.allocate<int64_t>(strands)};
  launch(context, multiply_and_pool<T>, {shares * filter_tiles, TileMemory<T>::bytes(plan.stages)},
         plan);

  const int64_t blocks = std::max(strands * ceil_div(params.filters, kJoinFilters),
                                  striding_blocks(context, table.count * kWarpSize));
  launch(context, finish_bags<T>, {blocks, sizeof(JoinedParts<Real>)}, plan);
}

}  // namespace

void run_bag_max(const bag_max::ForwardParams& params, const Context& context) {
  with_element_type(params.dtype, [&](auto zero) { run<decltype(zero)>(params, context); });
}

}  // namespace ordinal_ext::cuda
