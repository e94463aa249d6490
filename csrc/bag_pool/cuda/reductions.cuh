// What a warp keeps of a panel's responses: the policies of `multiply_and_pool`. Each has
//
//   use(scratch)  comes before the other calls, and again after each product, so that no register
//       holds the scratch meanwhile.
//   start()  comes once.
//   add(panel, begin, end, slot, windows_left, wants_slots)  takes the subtiles [begin, end), all
//       of one part of a bag. `slot` is that of the panel's first window, and `windows_left` counts
//       from subtile `begin`. Without `wants_slots`, only the winners' values need be right.
//   finish(emit)  ends the part: calls `emit(rank, candidate)` for the lane's own filter.
//
// The whole warp makes each call. A lane's own filter is `panel_filter(quad_lane())`.
#pragma once

#include "bag_pool/cuda/candidate.cuh"
#include "bag_pool/cuda/products.cuh"

namespace ordinal_ext::cuda {

// Registers cannot be indexed at run time.
template <class T, int kCount>
__device__ __forceinline__ T pick(const T (&values)[kCount], int index) {
  T picked = values[0];
#pragma unroll
  for (int i = 1; i < kCount; ++i) picked = index == i ? values[i] : picked;
  return picked;
}

// Memory for one filter's `size` candidates, or for none if the filter does not exist.
template <class Real>
struct Scratch {
  Candidate<Real>* first;
  int64_t stride;
  int size;

  __device__ __forceinline__ Candidate<Real>& operator[](int i) const { return first[i * stride]; }
};

// Each thread keeps the running maximum of its own windows. A quad compares notes once a part.
template <class Real>
class Max {
 public:
  static constexpr bool kNeedsScratch = false;
  static constexpr bool kTakesOtherTypes = true;  // of rows: see `RowStorage`

  __device__ __forceinline__ void use(const Scratch<Real>&) {}
  __device__ __forceinline__ void start() { reset(); }

  // A repeated window ties with its original, and loses.
  template <int kSubtiles>
  __device__ __forceinline__ void add(Panel<Real, kSubtiles>& panel, int begin, int end, int slot,
                                      int /*windows_left*/, bool wants_slots) {
    if (!wants_slots) return add_values(panel, begin, end);
#pragma unroll
    for (int subtile = 0; subtile < kSubtiles; ++subtile) {
      if (subtile < begin || subtile >= end) continue;
#pragma unroll
      for (int i = 0; i < kLaneWindows; ++i) {
        const int own_slot = slot + subtile * kSubtileWindows + subtile_window(quad_lane(), i);
#pragma unroll
        for (int f = 0; f < kQuadFilters; ++f) {
          const Real response = panel.at(subtile, f, i);
          const bool displaced = bag_pool::displaces(response, values_[f]);
          values_[f] = displaced ? response : values_[f];
          slots_[f] = displaced ? own_slot : slots_[f];
        }
      }
    }
  }

  template <class Emit>
  __device__ __forceinline__ void finish(const Emit& emit) {
    Candidate<Real> best = offer(0);
#pragma unroll
    for (int bits = 1; bits < kQuadLanes; ++bits) best.meet(offer(bits).from_lane_xor(bits));
    emit(0, best);
    reset();
  }

 private:
  // One instruction for each response, where `add` has four.
  template <int kSubtiles>
  __device__ __forceinline__ void add_values(Panel<Real, kSubtiles>& panel, int begin, int end) {
#pragma unroll
    for (int subtile = 0; subtile < kSubtiles; ++subtile) {
      if (subtile < begin || subtile >= end) continue;
#pragma unroll
      for (int i = 0; i < kLaneWindows * kQuadFilters; ++i) {
        const int f = i % kQuadFilters;
        values_[f] = max_or_nan(values_[f], panel.at(subtile, f, i / kQuadFilters));
      }
    }
  }

  // Slot 0 survives only a run of -infinity, whose first window wins.
  __device__ __forceinline__ void reset() {
#pragma unroll
    for (int f = 0; f < kQuadFilters; ++f) values_[f] = -Real(INFINITY), slots_[f] = 0;
  }

  // This thread's best for the own filter of the lane whose number differs in `bits`.
  __device__ __forceinline__ Candidate<Real> offer(int bits) const {
    return {pick(values_, quad_lane() ^ bits), pick(slots_, quad_lane() ^ bits)};
  }

  Real values_[kQuadFilters];
  int slots_[kQuadFilters];
};

// A quad hands each response to the lane that owns its filter. That lane keeps the best k in a heap
// with the worst on top, and a copy of the worst in registers, so most responses touch no memory.
template <class Real>
class TopK {
 public:
  static constexpr bool kNeedsScratch = true;
  static constexpr bool kTakesOtherTypes = false;

  __device__ __forceinline__ void use(const Scratch<Real>& scratch) { heap_ = scratch; }

  __device__ __forceinline__ void start() {
#pragma unroll 1
    for (int i = 0; i < heap_.size; ++i) heap_[i] = Candidate<Real>::none();
    worst_ = Candidate<Real>::none();
  }

  template <int kSubtiles>
  __device__ __forceinline__ void add(Panel<Real, kSubtiles>& panel, int begin, int end, int slot,
                                      int windows_left, bool /*wants_slots*/) {
#pragma unroll 1
    for (int subtile = begin; subtile < end; ++subtile, windows_left -= kSubtileWindows) {
      Real responses[kQuadFilters * kLaneWindows] = {};
#pragma unroll
      for (int g = 0; g < kSubtiles; ++g) {
        if (g != subtile) continue;
#pragma unroll
        for (int i = 0; i < kSubtileWindows; ++i) responses[i] = panel.at(g, i / 2, i % 2);
      }
#pragma unroll 1
      for (int turn = 0; turn < kSubtileWindows; ++turn) {
        // In each turn, two lanes swap one response for each other's filter.
        const int bits = turn / kLaneWindows, i = turn % kLaneWindows;
        const int window = subtile_window(quad_lane() ^ bits, i);
        const Candidate<Real> response{__shfl_xor_sync(kAllLanes, pick(responses, window), bits),
                                       slot + subtile * kSubtileWindows + window};
        if (window < windows_left && heap_.size > 0 && response.beats(worst_)) {
          replace_worst(response, heap_.size);
        }
      }
    }
  }

  // A heap sort, which leaves the heap as `start` does.
  template <class Emit>
  __device__ __forceinline__ void finish(const Emit& emit) {
#pragma unroll 1
    for (int size = heap_.size - 1; size >= 0; --size) {
      emit(size, worst_);
      if (size > 0) replace_worst(heap_[size], size);
      heap_[size] = Candidate<Real>::none();
    }
    worst_ = Candidate<Real>::none();
  }

 private:
  __device__ __forceinline__ void replace_worst(Candidate<Real> entry, int size) {
    int hole = 0;
#pragma unroll 1
    for (int child = 1; child < size; child = 2 * hole + 1) {
      Candidate<Real> worse = heap_[child];
      const Candidate<Real> sibling = heap_[min(child + 1, size - 1)];
      if (worse.beats(sibling)) worse = sibling, ++child;
      if (!entry.beats(worse)) break;
      heap_[hole] = worse;
      hole = child;
    }
    heap_[hole] = entry;
    worst_ = heap_[0];
  }

  Scratch<Real> heap_;
  Candidate<Real> worst_;
};

}  // namespace ordinal_ext::cuda
