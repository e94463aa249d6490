// The gradient of x, as a gather, so that each element is written once and its sum has one order.
// A block owns a tile of rows. It sifts the winners of their bags once, for those that cover a row
// of the tile, and each row then adds up the weights of its own. It needs no workspace.
#pragma once

#include <cmath>

#include "bag_pool/cuda/winners.cuh"
#include "common/cuda/search.cuh"

namespace ordinal_ext::cuda {

template <class T, class Traits>
class RowGradientBlock {
 public:
  using Real = RealOf<T>;

  // A winner that covers the rows [begin, end) of the tile. Row r takes the tap at `offset + r`.
  using TileRow = std::conditional_t<sizeof(Real) == 4, int16_t, int32_t>;  // leaves no padding
  struct alignas(sizeof(Real) == 4 ? 16 : 8) Hit {
    int64_t offset;
    Real gradient;
    TileRow begin, end;
  };

  // A list for each warp, in the order of the winners.
  struct Memory {
    Hit hits[kBlockWarps][Traits::kWarpWinners];
    int counts[kBlockWarps];
  };

  __device__ __forceinline__ RowGradientBlock(const BackwardParams& params, unsigned spans)
      : params_(params),
        memory_(shared_memory<Memory>()),
        first_row_(int64_t{blockIdx.x / spans} * Traits::kTileRows),
        first_feature_(blockIdx.x % spans * Traits::kSpan + lane()) {}

  __device__ __forceinline__ void run() {
    const Bags& bags = params_.bags;
    const int64_t first_bag = partition_point(0, bags.count, [&](int64_t bag) {
      return first_row_of(bags, bag) <= first_row_ - at_most(length_of(bags, bag), bags.rows);
    });
    const int64_t end_bag = nearby_partition_point(first_bag, bags.count, [&](int64_t bag) {
      return first_row_of(bags, bag) < first_row_ + Traits::kTileRows;
    });
    const int64_t end = end_bag * bag_winners();
    for (int64_t begin = first_bag * bag_winners(); begin < end;
         begin += kBlockWarps * Traits::kWarpWinners) {
      sift(begin + warp() * Traits::kWarpWinners, end);
      __syncthreads();
#pragma unroll 1
      for (int list = 0; list < kBlockWarps; ++list) add(memory_.hits[list], memory_.counts[list]);
      __syncthreads();
    }
    write();
  }

 private:
  static constexpr int kPerLane = Traits::kPerLane;
  static constexpr int kWarpRows = Traits::kWarpRows;

  __device__ __forceinline__ int64_t bag_winners() const { return params_.filters * params_.top; }

  // Interleaved, so that the warps share the work of a short bag.
  __device__ __forceinline__ static int tile_row(int i) { return i * kBlockWarps + warp(); }

  __device__ __forceinline__ Hit look_up(int64_t winner) const {
    const int64_t bag = winner / bag_winners();
    const WinningWindow window(params_, bag, winner);
    const int64_t row = window.first_row + window.row - first_row_;
    const int64_t begin = max(row + window.first_tap, int64_t{0});
    const int64_t end = min(row + window.end_tap, int64_t{Traits::kTileRows});
    if (begin >= end) return {};
    const int64_t filter = bag / params_.bags_per_group() * params_.filters +
                           (winner - bag * bag_winners()) / params_.top;
    return {filter * params_.depth() - row, winner_gradient<T>(params_, winner),
            static_cast<TileRow>(begin), static_cast<TileRow>(end)};
  }

  __device__ __forceinline__ void sift(int64_t begin, int64_t end) const {
    int count = 0;
#pragma unroll 1
    for (int i = 0; i < Traits::kWarpWinners && begin + i < end; i += kWarpSize) {
      const Hit hit = begin + i + lane() < end ? look_up(begin + i + lane()) : Hit{};
      const unsigned hits = __ballot_sync(kAllLanes, hit.gradient != 0);
      const int place = count + __popc(hits & ((1u << lane()) - 1));
      if (hit.gradient != 0) memory_.hits[warp()][place] = hit;
      count += __popc(hits);
    }
    if (lane() == 0) memory_.counts[warp()] = count;
  }

  __device__ __forceinline__ void add(const Hit* list, int count) {
    // Lanes past the last feature repeat it: a branch would make each load wait for the last.
    int features[kPerLane];
#pragma unroll
    for (int j = 0; j < kPerLane; ++j) {
      const int last = static_cast<int>(params_.bags.features) - 1;
      features[j] = min(first_feature_ + j * kWarpSize, last) * static_cast<int>(params_.window);
    }
#pragma unroll 1
    for (int first = 0; first < count; first += kWarpSize) {
      const Hit& own = list[min(first + lane(), count - 1)];
      const int begin = own.begin, end = first + lane() < count ? own.end : 0;
#pragma unroll
      for (int i = 0; i < kWarpRows; ++i) {
        const int row = tile_row(i);
        for (unsigned hits = __ballot_sync(kAllLanes, begin <= row && row < end); hits;
             hits &= hits - 1) {
          const Hit hit = list[first + __ffs(hits) - 1];
          const T* weights = static_cast<const T*>(params_.weight) + (hit.offset + row);
#pragma unroll
          for (int j = 0; j < kPerLane; ++j) {
            sums_[i][j] = fma(hit.gradient, widen(weights[features[j]]), sums_[i][j]);
          }
        }
      }
    }
  }

  __device__ __forceinline__ void write() const {
    const Bags& bags = params_.bags;
#pragma unroll
    for (int i = 0; i < kWarpRows; ++i) {
      int64_t row = first_row_ + tile_row(i);
      if (row >= bags.total_rows()) return;
      // A packed x has all `rows` rows in one permutation.
      if (bags.order) row = row / bags.rows * bags.rows + ordered_row(bags, row);
#pragma unroll
      for (int j = 0; j < kPerLane; ++j) {
        const int feature = first_feature_ + j * kWarpSize;
        if (feature >= bags.features) break;
        store<T>(params_.grad_x, row * bags.features + feature, sums_[i][j]);
      }
    }
  }

  const BackwardParams& params_;
  Memory& memory_;
  const int64_t first_row_;
  const int first_feature_;
  Real sums_[kWarpRows][kPerLane] = {};
};

template <class T, class Traits>
__global__ void __launch_bounds__(kBlockThreads, Traits::kResidentBlocks)
    gather_rows(const BackwardParams params, unsigned spans) {
  RowGradientBlock<T, Traits>(params, spans).run();
}

template <class T, class Traits>
void run_row_gradients(const BackwardParams& params, const Context& context) {
  const int64_t spans = ceil_div(params.bags.features, Traits::kSpan);
  const int64_t blocks = ceil_div(params.bags.total_rows(), Traits::kTileRows) * spans;
  if (blocks == 0) return;
  launch(context, gather_rows<T, Traits>,
         {blocks, sizeof(typename RowGradientBlock<T, Traits>::Memory)}, params,
         static_cast<unsigned>(spans));
}

}  // namespace ordinal_ext::cuda
