// How windows get from x into a stage: asynchronously, and in whole aligned chunks.
#pragma once

#include "bag_pool/cuda/bag_table.cuh"
#include "bag_pool/cuda/tile.cuh"
#include "common/cuda/intrinsics.cuh"

namespace ordinal_ext::cuda {

// What the host works out about x.
struct RowShape {
  bool aligned;  // each row is a whole number of aligned chunks
  bool adjoin;   // each row of a bag starts where the one before it ends

  template <class T>
  static RowShape of(const Bags& bags) {
    const uint64_t elements = bags.features | bags.row_stride | bags.bag_stride;
    const uint64_t bytes = reinterpret_cast<uintptr_t>(bags.x) | elements * sizeof(T);
    return {bags.feature_stride == 1 && bytes % sizeof(Chunk) == 0,
            !bags.order && bags.row_stride == bags.features};
  }
};

// Where rows are not aligned, a chunk of a window straddles two chunks of x. The first is copied to
// its place in the stage and the second here, and on arrival they are shifted into one.
template <class Traits>
struct Overhang {
  Chunk chunks[Traits::kTileWindows * kStepChunks];
  uint32_t shifts[Traits::kThreads];  // in bytes: four bits for each of the thread's chunks
};

// A thread copies the same column of a few rows of the tile, step after step. What a window lacks
// becomes zeros.
template <class T, class Traits>
class WindowCopier {
 public:
  // `nowhere` is any aligned address, for the copies that read nothing.
  __device__ __forceinline__ WindowCopier(const Problem& problem, const RowShape& shape,
                                          const Chunk* nowhere)
      : problem_(problem), shape_(shape), nowhere_(reinterpret_cast<const T*>(nowhere)) {}

  __device__ __forceinline__ void start(const Granule* granules, int step, Stage<Traits>& stage,
                                        Overhang<Traits>& overhang) {
    const int depth = step * kStepDepth<T> + column() * kChunkDepth<T>;
    uint32_t shifts = 0;
#pragma unroll
    for (int i = 0; i < kRows; ++i) {
      const Granule& granule = granules[row(i) / kGranuleWindows];
      Run& run = runs_[i];
      if (step > 0 && run.elements >= kStepDepth<T> + kChunkDepth<T>) {
        run = {run.source + kStepDepth<T>, run.elements - kStepDepth<T>};
      } else {
        run = find_run(granule, depth);
      }
      Chunk* chunk = &stage.windows[place(i)];
      if (shape_.aligned) {
        copy_async<16>(chunk, run.source, run.elements > 0);
      } else if (run.elements == kScattered) {
        gather(granule, depth, reinterpret_cast<T*>(chunk));
      } else {
        shifts |= copy_straddling(run, chunk, &overhang.chunks[place(i)]) << 4 * i;
      }
    }
    if (!shape_.aligned) overhang.shifts[threadIdx.x] = shifts;
  }

  // For when this thread's copies into the stage have arrived.
  __device__ __forceinline__ void finish(Stage<Traits>& stage,
                                         const Overhang<Traits>& overhang) const {
    if (shape_.aligned) return;
    const uint32_t shifts = overhang.shifts[threadIdx.x];
#pragma unroll
    for (int i = 0; i < kRows; ++i) {
      Chunk& chunk = stage.windows[place(i)];
      const uint32_t shift = shifts >> 4 * i & 15;
      if (shift) chunk = shifted(chunk, overhang.chunks[place(i)], shift);
    }
  }

 private:
  static constexpr int kRowStep = Traits::kThreads / kStepChunks;
  static constexpr int kRows = Traits::kTileWindows / kRowStep;
  static constexpr int kScattered = -1;
  static_assert(kRows * kRowStep == Traits::kTileWindows && kRows <= 8);

  // So many of a window's elements lie together from `source` on. If they are less than a chunk,
  // zeros follow; where that is not so, the chunk is kScattered.
  struct Run {
    const T* source;
    int elements;
  };

  struct Element {
    const T* source;  // null for a zero
    int feature;
    int taps_left;  // from this one to the end of the window, or of the bag
  };

  __device__ __forceinline__ static int row(int i) {
    return threadIdx.x / kStepChunks + i * kRowStep;
  }
  __device__ __forceinline__ static int column() { return threadIdx.x % kStepChunks; }
  __device__ __forceinline__ static int place(int i) {
    return swizzled(row(0), column()) + i * kRowStep * kStepChunks;
  }

  __device__ __forceinline__ Element find(const Granule& granule, int depth) const {
    const Bags& bags = problem_.bags;
    const WindowElement element(problem_, depth);
    const int window = min(row(0) % kGranuleWindows, granule.windows_left - 1);
    const int taps = min(granule.rows_left - window, static_cast<int>(problem_.window));
    const int64_t bag_row = granule.row + window + element.tap;
    if (element.tap >= taps || bag_row < 0) return {nullptr, 0, taps - element.tap};
    const int64_t offset = row_offset(bags, granule.bag, granule.first_row, bag_row) +
                           element.feature * bags.feature_stride;
    return {static_cast<const T*>(bags.x) + offset, element.feature, taps - element.tap};
  }

  __device__ __forceinline__ Run find_run(const Granule& granule, int depth) const {
    const Bags& bags = problem_.bags;
    const Element element = find(granule, depth);
    if (!element.source) return {nowhere_, element.taps_left > 0 ? kScattered : 0};
    const int taps = shape_.adjoin ? element.taps_left : 1;
    const int elements = taps * static_cast<int>(bags.features) - element.feature;
    const uintptr_t address = reinterpret_cast<uintptr_t>(element.source);
    const bool starts_before_x = address - address % 16 < reinterpret_cast<uintptr_t>(bags.x);
    const bool breaks = elements < kChunkDepth<T> && taps < element.taps_left;
    return {element.source,
            bags.feature_stride != 1 || starts_before_x || breaks ? kScattered : elements};
  }

  // Returns the shift. No byte past the run's end is read, and those before its start are dropped.
  __device__ __forceinline__ static uint32_t copy_straddling(const Run& run, Chunk* first,
                                                             Chunk* second) {
    const int shift = reinterpret_cast<uintptr_t>(run.source) % 16;
    const char* source = reinterpret_cast<const char*>(run.source) - shift;
    const int bytes = shift + min(run.elements, kChunkDepth<T>) * static_cast<int>(sizeof(T));
    copy_prefix_async(first, source, min(bytes, 16));
    if (shift) copy_prefix_async(second, bytes > 16 ? source + 16 : source, max(bytes - 16, 0));
    return shift;
  }

  __device__ __forceinline__ static Chunk shifted(Chunk first, Chunk second, uint32_t bytes) {
    uint32_t words[8];
#pragma unroll
    for (int i = 0; i < 8; ++i) words[i] = (i < 4 ? first : second).words[i % 4];
#pragma unroll
    for (int i = 0; i < 6; ++i) words[i] = bytes & 8 ? words[i + 2] : words[i];
#pragma unroll
    for (int i = 0; i < 5; ++i) words[i] = sizeof(T) <= 4 && bytes & 4 ? words[i + 1] : words[i];
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      first.words[i] = __funnelshift_r(words[i], words[i + 1], sizeof(T) == 2 ? bytes % 4 * 8 : 0);
    }
    return first;
  }

  __device__ __forceinline__ void gather(const Granule& granule, int depth, T* chunk) const {
#pragma unroll 1
    for (int i = 0; i < kChunkDepth<T>; ++i) {
      const T* source = find(granule, depth + i).source;
      if constexpr (sizeof(T) >= 4) {
        copy_async<sizeof(T)>(chunk + i, source ? source : nowhere_, source);
      } else {
        chunk[i] = source ? *source : T{};
      }
    }
  }

  const Problem& problem_;
  const RowShape& shape_;
  const T* nowhere_;
  Run runs_[kRows] = {};
};

}  // namespace ordinal_ext::cuda
