// The gradient of x, as a segmented sum of the terms, sorted by row. Each warp takes one slice of
// them, so a popular row is shared out among many. Every sum has one order, and one writer.
//
// A row whose terms go on into later slices is written by the slice in which they start. A launch
// before that sums each slice's carry: its terms of a row that started earlier.
#pragma once

#include <cmath>

#include "bag_pool/cuda/sort_terms.cuh"
#include "common/cuda/search.cuh"

namespace ordinal_ext::cuda {

template <class Real>
struct RowGradientPlan : BackwardProblem {
  TermList terms;
  int64_t slices;
  unsigned spans;
  Real* carries;  // [slices, features], or null if each bag lies in one slice
};

// One warp's span of features of one slice: its carry if kCarry, and else all its other terms.
template <class T, class Traits, bool kCarry>
class SliceSum {
 public:
  using Real = RealOf<T>;

  struct alignas(sizeof(Real) == 4 ? 16 : 8) Addend {
    int64_t weights;  // the offset of the first
    Real gradient;
    std::conditional_t<sizeof(Real) == 4, int32_t, int64_t> ends_row;  // leaves no padding
  };

  struct Memory {
    Addend addends[kBlockWarps][kSliceTerms];
    int64_t rows[kBlockWarps][kSliceTerms];  // of the gradient
  };

  __device__ __forceinline__ explicit SliceSum(const RowGradientPlan<Real>& plan)
      : plan_(plan),
        addends_(shared_memory<Memory>().addends[warp()]),
        rows_(shared_memory<Memory>().rows[warp()]),
        slice_(int64_t{blockIdx.x / plan.spans} * kBlockWarps + warp()),
        first_feature_(blockIdx.x % plan.spans * Traits::kSpan + lane()) {}

  __device__ __forceinline__ void run() {
    const int count = slice_ < plan_.slices ? look_up_addends() : 0;
    __syncthreads();
    if (count == 0) return;
    add(count);
    if (kCarry) {
      for_own_features([&](int feature, Real sum) { carry_of(slice_)[feature] = sum; });
    } else if (!addends_[count - 1].ends_row) {
      add_later_carries();
      write_row(rows_[count - 1]);
    }
  }

 private:
  static constexpr int kPerLane = Traits::kPerLane;
  static constexpr int kInFlight = Traits::kLoadsInFlight;

  __device__ __forceinline__ Real* carry_of(int64_t slice) const {
    return plan_.carries + slice * plan_.bags.features;
  }

  // Whether the sorted term at `position` has this key, and may share a sum with the one before.
  __device__ __forceinline__ bool goes_on(uint64_t key, int64_t position) const {
    if (position >= plan_.terms.size || (!plan_.carries && position % kSliceTerms == 0)) {
      return false;
    }
    return plan_.terms.keys[position] == key;
  }

  // Lists the terms that this warp must add, and returns how many there are.
  __device__ __forceinline__ int look_up_addends() const {
    const TermList& terms = plan_.terms;
    const int64_t begin = slice_ * kSliceTerms;
    const uint64_t none = TermList::key_of_none(0);
    const uint64_t carried = plan_.carries && begin > 0 ? terms.keys[begin - 1] : none;
    int count = 0;
#pragma unroll 1
    for (int i = lane(); i < kSliceTerms; i += kWarpSize) {
      const uint64_t key = begin + i < terms.size ? terms.keys[begin + i] : none;
      const bool is_own = TermList::has_row(key) && (key == carried) == kCarry;
      const unsigned own_lanes = __ballot_sync(kAllLanes, is_own);
      if (is_own) look_up(begin + i, key, count + __popc(own_lanes & ((1u << lane()) - 1)));
      count += __popc(own_lanes);
    }
    return count;
  }

  __device__ __forceinline__ void look_up(int64_t position, uint64_t key, int place) const {
    const Bags& bags = plan_.bags;
    const Term term(plan_, plan_.terms, plan_.terms.places[position]);
    const int64_t filter = term.bag / plan_.bags_per_group() * plan_.filters + term.filter;
    addends_[place] = {filter * plan_.depth() + term.tap, winner_gradient<T>(plan_, term.winner),
                       !kCarry && !goes_on(key, position + 1)};
    if (kCarry) return;
    const int64_t row = TermList::row_of(key);
    // A packed x has all `rows` rows in one permutation.
    rows_[place] = bags.order ? row / bags.rows * bags.rows + ordered_row(bags, row) : row;
  }

  // Lanes past the last feature repeat it: a branch would make each load wait for the last.
  __device__ __forceinline__ int feature_to_load(int i) const {
    return min(first_feature_ + i * kWarpSize, static_cast<int>(plan_.bags.features) - 1);
  }

  __device__ __forceinline__ void add(int count) {
    const T* columns[kPerLane];
#pragma unroll
    for (int i = 0; i < kPerLane; ++i) {
      const int64_t column = feature_to_load(i) * plan_.window;
      columns[i] = computed_once(static_cast<const T*>(plan_.weight) + column);
    }
#pragma unroll 1
    for (int first = 0; first < count; first += kInFlight) {
      Addend addends[kInFlight];
      T weights[kInFlight][kPerLane];
#pragma unroll
      for (int j = 0; j < kInFlight; ++j) {
        addends[j] = addends_[min(first + j, count - 1)];
#pragma unroll
        for (int i = 0; i < kPerLane; ++i) weights[j][i] = columns[i][addends[j].weights];
      }
#pragma unroll
      for (int j = 0; j < kInFlight; ++j) {
        const bool exists = first + j < count;
#pragma unroll
        for (int i = 0; i < kPerLane; ++i) {
          sums_[i] = exists ? fma(addends[j].gradient, widen(weights[j][i]), sums_[i]) : sums_[i];
        }
        if (!kCarry && exists && addends[j].ends_row) write_row(rows_[first + j]);
      }
    }
  }

  __device__ __forceinline__ void add_later_carries() {
    const uint64_t key = plan_.terms.keys[(slice_ + 1) * kSliceTerms];
    const int64_t end = nearby_partition_point(
        slice_ + 2, plan_.slices, [&](int64_t slice) { return goes_on(key, slice * kSliceTerms); });
#pragma unroll kInFlight
    for (int64_t slice = slice_ + 1; slice < end; ++slice) {
#pragma unroll
      for (int i = 0; i < kPerLane; ++i) sums_[i] += carry_of(slice)[feature_to_load(i)];
    }
  }

  template <class Visit>
  __device__ __forceinline__ void for_own_features(const Visit& visit) const {
#pragma unroll
    for (int i = 0; i < kPerLane; ++i) {
      const int feature = first_feature_ + i * kWarpSize;
      if (feature < plan_.bags.features) visit(feature, sums_[i]);
    }
  }

  // And starts the next row's sums.
  __device__ __forceinline__ void write_row(int64_t row) {
    const int64_t first = row * plan_.bags.features;
    for_own_features([&](int feature, Real sum) {
      store_as(plan_.storage.dtype, plan_.grad_x, first + feature, sum);
    });
#pragma unroll
    for (Real& sum : sums_) sum = 0;
  }

  const RowGradientPlan<Real>& plan_;
  Addend* const addends_;
  int64_t* const rows_;
  const int64_t slice_;
  const int first_feature_;
  Real sums_[kPerLane] = {};
};

template <class T, class Traits>
__global__ void __launch_bounds__(kBlockThreads, resident_blocks(Traits::kResidentBlocks))
    sum_carries(const RowGradientPlan<RealOf<T>> plan) {
  SliceSum<T, Traits, true>(plan).run();
}

template <class T, class Traits>
__global__ void __launch_bounds__(kBlockThreads, resident_blocks(Traits::kResidentBlocks))
    sum_rows(const RowGradientPlan<RealOf<T>> plan) {
  SliceSum<T, Traits, false>(plan).run();
}

template <class T, class Traits>
void sum_terms(const BackwardProblem& problem, const TermList& terms, const Context& context) {
  const int64_t slices = ceil_div(terms.size, kSliceTerms);
  const int64_t spans = ceil_div(problem.bags.features, Traits::kSpan);
  const bool carries = slices > 1 && (problem.bags_overlap || terms.bag_places > kSliceTerms);
  const RowGradientPlan<RealOf<T>> plan{
      problem, terms, slices, static_cast<unsigned>(spans),
      carries ? context.allocate<RealOf<T>>(slices * problem.bags.features) : nullptr};
  const Grid grid{ceil_div(slices, kBlockWarps) * spans,
                  sizeof(typename SliceSum<T, Traits, false>::Memory)};
  if (carries) launch(context, sum_carries<T, Traits>, grid, plan);
  launch(context, sum_rows<T, Traits>, grid, plan);
}

template <class T, class Traits>
void run_row_gradients(const BackwardProblem& problem, const Context& context) {
  const Bags& bags = problem.bags;
  const int64_t elements = bags.total_rows() * bags.features;
  if (elements == 0) return;
  context.fill_with_zeros(problem.grad_x, elements * bytes_of(problem.storage.dtype));
  if (problem.filters == 0) return;

  // Bags that share no rows go a few at a time, which bounds the workspace.
  const int64_t pass_terms = int64_t{context.multiprocessors()} << 14;
  const int64_t pass_bags =
      problem.bags_overlap ? bags.count : ceil_div(pass_terms, count_bag_places(problem));
  ReusedWorkspace workspace(context);
  for (int64_t first = 0; first < bags.count; first += pass_bags) {
    const Context pass = workspace.next_pass();
    const int64_t count = std::min(pass_bags, bags.count - first);
    sum_terms<T, Traits>(problem, sort_terms(problem, first, count, pass), pass);
  }
}

}  // namespace ordinal_ext::cuda
