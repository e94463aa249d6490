// The gradients of the weight and the bias. Each element has one owner per slice of its filter's
// winners, which adds up their windows in order; the slices are then added in order too.
#pragma once

#include <cmath>

#include "bag_pool/cuda/winners.cuh"

namespace ordinal_ext::cuda {

// Here `filter` counts the filters of all groups.
template <class T>
struct FilterGradientPlan : BackwardProblem {
  using Real = RealOf<T>;

  int columns;  // of the weight's gradient; the bias's follows it, as one more
  unsigned spans;
  unsigned group_blocks;  // that it takes to cover a group's filters
  int slices;
  int64_t group_bags;
  int64_t slice_winners;
  Real* partials;  // [slices, groups * filters, columns + 1], unless there is only one slice

  __device__ __forceinline__ void write(int64_t filter, int column, Real sum) const {
    if (column < columns) {
      store<T>(grad_weight, WindowElement(*this, column).in_weight(*this, filter), sum);
    } else if (grad_bias) {
      store<T>(grad_bias, filter, sum);
    }
  }

  __device__ __forceinline__ void write_slice(int slice, int64_t filter, int column,
                                              Real sum) const {
    if (slices == 1) return write(filter, column, sum);
    partials[(slice * groups * filters + filter) * (columns + 1) + column] = sum;
  }
};

// The next few winners of each of a block's filters: one for each thread to look up.
template <class Real>
struct WinnerBatch {
  static constexpr int kWinners = kBlockThreads / kBlockWarps;

  // Tap t is at `offset + t * row_stride`; or, where the taps follow `order`, at
  // `offset + order[position + t] * row_stride`.
  struct alignas(16) Window {
    int64_t offset;
    int first_tap;
    int end_tap;
  };

  Window windows[kWinners][kBlockWarps];
  int64_t positions[kWinners][kBlockWarps];
  Real gradients[kWinners][kBlockWarps];
};

template <class T, bool kTapsFollowOrder>
__device__ __forceinline__ void look_up_winners(const FilterGradientPlan<T>& plan,
                                                WinnerBatch<RealOf<T>>& batch, int group,
                                                int64_t first_filter, int64_t begin, int64_t end) {
  const int row = threadIdx.x / kBlockWarps, column = threadIdx.x % kBlockWarps;
  const int64_t own = begin + row, filter = first_filter + column;
  RealOf<T> gradient = 0;
  typename WinnerBatch<RealOf<T>>::Window taps{};
  int64_t position = 0;
  if (own < end && filter < plan.filters) {
    const int64_t bag = group * plan.group_bags + own / plan.top;
    const int64_t winner = (bag * plan.filters + filter) * plan.top + own % plan.top;
    const BagRows rows(plan.bags, bag);
    const WinningWindow window(plan, rows, winner);
    gradient = winner_gradient<T>(plan, winner);
    if (!window.exists) gradient = 0;
    if (gradient != 0 && window.first_tap < window.end_tap) {
      position = rows.first + window.row;
      taps = {origin_of(plan.bags, plan.storage, bag, rows.first), window.first_tap,
              window.end_tap};
      if (!kTapsFollowOrder) taps.offset += row_offset(plan.bags, rows.first, window.row);
    }
  }
  batch.windows[row][column] = taps;
  batch.gradients[row][column] = gradient;
  if (kTapsFollowOrder) batch.positions[row][column] = position;
}

// A warp owns one span of one filter. A block's filters meet the same bags together, so they share
// those bags' rows in the cache.
template <class T, class Stored, class Traits, bool kTapsFollowOrder>
__global__ void __launch_bounds__(kBlockThreads, kTapsFollowOrder ? 2 : Traits::kResidentBlocks)
    sum_winners(const FilterGradientPlan<T> plan) {
  using Real = RealOf<T>;
  using Batch = WinnerBatch<Real>;
  constexpr int kPerLane = Traits::kPerLane, kInFlight = Traits::kLoadsInFlight;
  const Bags& bags = plan.bags;
  Batch& batch = shared_memory<Batch>();
  unsigned place = blockIdx.x;
  const auto digit = [&](unsigned base) {
    const unsigned value = place % base;
    place /= base;
    return value;
  };
  const int64_t first_filter = int64_t{digit(plan.group_blocks)} * kBlockWarps;
  const int first_column = digit(plan.spans) * Traits::kSpan + lane();
  const int slice = digit(plan.slices), group = place;

  int taps[kPerLane];
  const Stored* elements[kPerLane];
#pragma unroll
  for (int i = 0; i < kPerLane; ++i) {
    const WindowElement element(plan, first_column + i * kWarpSize);
    taps[i] = plan.grad_weight ? element.tap : -1;
    const int64_t offset = element.feature * bags.feature_stride +
                           (kTapsFollowOrder ? 0 : element.tap * bags.row_stride);
    elements[i] = computed_once(static_cast<const Stored*>(bags.x) + offset);
  }
  const auto read = [&](int row, int i) {
    const auto window = batch.windows[row][warp()];
    if (taps[i] < window.first_tap || taps[i] >= window.end_tap) return Stored{};
    if (!kTapsFollowOrder) return elements[i][window.offset];
    const int64_t stored = ordered_row(bags, batch.positions[row][warp()] + taps[i]);
    return elements[i][window.offset + stored * bags.row_stride];
  };

  Real sums[kPerLane] = {}, bias_sum = 0;
  const int64_t end = min((slice + 1) * plan.slice_winners, plan.group_bags * plan.top);
  for (int64_t begin = slice * plan.slice_winners; begin < end; begin += Batch::kWinners) {
    look_up_winners<T, kTapsFollowOrder>(plan, batch, group, first_filter, begin, end);
    __syncthreads();
    const int rows = static_cast<int>(min(end - begin, int64_t{Batch::kWinners}));
    for (int row = 0; row < rows; row += kInFlight) {
      Stored x[kInFlight][kPerLane];
#pragma unroll
      for (int j = 0; j < kInFlight; ++j) {
#pragma unroll
        for (int i = 0; i < kPerLane; ++i) x[j][i] = read(row + j, i);
      }
#pragma unroll
      for (int j = 0; j < kInFlight; ++j) {
        const Real gradient = batch.gradients[row + j][warp()];
        bias_sum += gradient;
#pragma unroll
        for (int i = 0; i < kPerLane; ++i) sums[i] = fma(gradient, widen_as<T>(x[j][i]), sums[i]);
      }
    }
    __syncthreads();
  }

  if (first_filter + warp() >= plan.filters) return;
  const int64_t filter = group * plan.filters + first_filter + warp();
#pragma unroll
  for (int i = 0; i < kPerLane; ++i) {
    const int column = first_column + i * kWarpSize;
    if (column < plan.columns) plan.write_slice(slice, filter, column, sums[i]);
  }
  if (first_column == 0) plan.write_slice(slice, filter, plan.columns, bias_sum);
}

template <class T>
__global__ void __launch_bounds__(kBlockThreads) sum_slices(const FilterGradientPlan<T> plan) {
  const int64_t columns = plan.columns + 1, elements = plan.groups * plan.filters * columns;
  for (int64_t i = grid_thread(); i < elements; i += grid_threads()) {
    RealOf<T> sum = 0;
#pragma unroll 8
    for (int slice = 0; slice < plan.slices; ++slice) sum += plan.partials[slice * elements + i];
    plan.write(i / columns, static_cast<int>(i % columns), sum);
  }
}

template <class T, class Traits>
auto choose_sum_winners(const BackwardProblem& problem) {
  if (problem.bags.order && problem.window > 1) return sum_winners<T, T, Traits, true>;
  const DType stored = problem.storage.dtype;  // another only where there is no order
  if constexpr (sizeof(T) == 2) {
    if (stored == DType::Float32) return sum_winners<T, float, Traits, false>;
  } else if constexpr (sizeof(T) == 4) {
    if (stored == DType::Float16) return sum_winners<T, __half, Traits, false>;
    if (stored == DType::BFloat16) return sum_winners<T, __nv_bfloat16, Traits, false>;
  }
  return sum_winners<T, T, Traits, false>;
}

template <class T, class Traits>
void run_filter_gradients(const BackwardProblem& problem, const Context& context) {
  using Batch = WinnerBatch<RealOf<T>>;
  const int64_t columns = problem.grad_weight ? problem.depth() : 0;
  const int64_t spans = std::max<int64_t>(1, ceil_div(columns, Traits::kSpan));
  const int64_t group_blocks = ceil_div(problem.filters, kBlockWarps);
  const int64_t slice_blocks = problem.groups * group_blocks * spans;
  // The winners are sliced only as far as it takes to fill the device.
  const int64_t batches =
      std::max<int64_t>(1, ceil_div(problem.bags_per_group() * problem.top, Batch::kWinners));
  const int64_t wanted_slices =
      ceil_div(Traits::kBlocksPerMultiprocessor * context.multiprocessors(), slice_blocks);
  const int64_t slice_batches = ceil_div(batches, wanted_slices);
  const int64_t slices = ceil_div(batches, slice_batches);
  const int64_t elements = problem.groups * problem.filters * (columns + 1);

  const FilterGradientPlan<T> plan{
      problem,
      static_cast<int>(columns),
      static_cast<unsigned>(spans),
      static_cast<unsigned>(group_blocks),
      static_cast<int>(slices),
      problem.bags_per_group(),
      slice_batches * Batch::kWinners,
      slices > 1 ? context.allocate<RealOf<T>>(slices * elements) : nullptr};
  launch(context, choose_sum_winners<T, Traits>(problem), {slices * slice_blocks, sizeof(Batch)},
         plan);
  if (slices > 1) launch(context, sum_slices<T>, {striding_blocks(context, elements)}, plan);
}

}  // namespace ordinal_ext::cuda
