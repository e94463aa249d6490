// How windows get from x into a stage: asynchronously, and in whole aligned chunks.
#pragma once

#include "bag_pool/cuda/bag_table.cuh"
#include "bag_pool/cuda/tile.cuh"
#include "common/cuda/intrinsics.cuh"
#include "common/cuda/numeric.cuh"

namespace ordinal_ext::cuda {

// What the host works out about x.
struct RowShape {
  bool converts;  // it is stored in another type than the product's
  bool aligned;   // each row makes a whole number of chunks, whose sources are aligned
  bool adjoin;    // each row of a bag starts where the one before it ends

  template <class T>
  static RowShape of(const ForwardProblem& problem) {
    const Bags& bags = problem.bags;
    const uint64_t elements = bags.features | bags.row_stride | bags.bag_stride;
    return {problem.storage.dtype != problem.dtype,
            bags.feature_stride == 1 && elements % kChunkDepth<T> == 0 &&
                reinterpret_cast<uintptr_t>(bags.x) % sizeof(Chunk) == 0,
            !bags.order && bags.row_stride == bags.features};
  }

  // Whether chunks are ready as they arrive.
  __host__ __device__ bool is_direct() const { return aligned && !converts; }
};

// A chunk of a window may come from two chunks of x: it straddles them, or is rounded from floats.
// The first is copied to its place in the stage and the second here, and they are joined on
// arrival.
template <class Traits>
struct SecondChunks {
  Chunk chunks[Traits::kTileWindows * kStepChunks];
  uint32_t shifts[Traits::kThreads];  // in bytes: four bits for each of the thread's chunks
};

// A thread copies the same column of a few rows of the tile, step after step. What a window lacks
// becomes zeros.
template <class T, class Traits, bool kMayConvert>
class WindowCopier {
 public:
  // `nowhere` is any aligned address, for the copies that read nothing.
  __device__ __forceinline__ WindowCopier(const ForwardProblem& problem, const RowShape& shape,
                                          const Chunk* nowhere)
      : problem_(problem), shape_(shape), nowhere_(reinterpret_cast<const char*>(nowhere)) {}

  // Works out the addresses for this step of a tile. Returns the step at which to call it again,
  // which is the same in every thread; until then they advance by a constant.
  __device__ __forceinline__ int seek(const Subtile* subtiles, int step, int steps) {
    depth_ = step * kStepDepth<T> + column() * kChunkDepth<T>;
    if (!shape_.aligned) {
#pragma unroll
      for (Run& run : runs_) run.elements = 0;
      return steps;
    }
    const WindowElement first(problem_, depth_);
#pragma unroll
    for (int i = 0; i < kRows; ++i) runs_[i] = run_from(find(subtile_of(subtiles, i), first));

    const int tap = WindowElement(problem_, step * kStepDepth<T>).tap;
    if (tap + 1 >= problem_.window || (shape_.adjoin && tap >= problem_.padding)) return steps;
    return max(step + 1, (tap + 1) * static_cast<int>(problem_.bags.features) / kStepDepth<T>);
  }

  // Starts the next step's copies, where `RowShape::is_direct`.
  __device__ __forceinline__ void start_direct(Stage<Traits>& stage) {
#pragma unroll
    for (int i = 0; i < kRows; ++i) {
      copy_async<16>(&stage.windows[place(i)], runs_[i].source, runs_[i].elements > 0);
      runs_[i].advance(sizeof(T));
    }
  }

  // The same for any other rows.
  __device__ __forceinline__ void start(const Subtile* subtiles, Stage<Traits>& stage,
                                        SecondChunks<Traits>& second) {
    if (converts() && shape_.aligned) return start_converting(stage, second);
    uint32_t shifts = 0;
#pragma unroll
    for (int i = 0; i < kRows; ++i) {
      Run& run = runs_[i];
      if (run.elements >= kStepDepth<T> + kChunkDepth<T>) {
        run.advance(sizeof(T));
      } else {
        run = find_unaligned_run(subtile_of(subtiles, i));
      }
      Chunk* chunk = &stage.windows[place(i)];
      if (run.elements == kScattered) {
        gather(subtile_of(subtiles, i), reinterpret_cast<T*>(chunk));
      } else {
        shifts |= copy_straddling(run, chunk, &second.chunks[place(i)]) << 4 * i;
      }
    }
    second.shifts[threadIdx.x] = shifts;
    depth_ += kStepDepth<T>;
  }

  // For when the copies that `start` began in this thread have arrived.
  __device__ __forceinline__ void finish(Stage<Traits>& stage,
                                         const SecondChunks<Traits>& second) const {
    if (converts() && shape_.aligned) {
#pragma unroll
      for (int i = 0; i < kRows; ++i) convert(stage.windows[place(i)], second.chunks[place(i)]);
      return;
    }
    const uint32_t shifts = second.shifts[threadIdx.x];
#pragma unroll
    for (int i = 0; i < kRows; ++i) {
      Chunk& chunk = stage.windows[place(i)];
      const uint32_t shift = shifts >> 4 * i & 15;
      if (shift) chunk = shifted(chunk, second.chunks[place(i)], shift);
    }
  }

 private:
  static constexpr int kRowStep = Traits::kThreads / kStepChunks;
  static constexpr int kRows = Traits::kTileWindows / kRowStep;
  static constexpr int kScattered = -1;
  static constexpr int kConvertedBytes = sizeof(T) == 2 ? 4 : 2;  // of an element that is no T
  static_assert(kRows * kRowStep == Traits::kTileWindows && kRows <= 8);

  // So many of a window's elements lie together from `source` on. If they are less than a chunk,
  // zeros follow; where that is not so, the chunk is kScattered.
  struct Run {
    const char* source;
    int elements;

    __device__ __forceinline__ void advance(int element_bytes) {
      source += kStepDepth<T> * element_bytes;
      elements -= kStepDepth<T>;
    }
  };

  struct Element {
    const char* source;  // null for a zero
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

  __device__ __forceinline__ static const Subtile& subtile_of(const Subtile* subtiles, int i) {
    return subtiles[row(i) / kSubtileWindows];
  }

  __device__ __forceinline__ bool converts() const { return kMayConvert && shape_.converts; }

  __device__ __forceinline__ Element find(const Subtile& subtile,
                                          const WindowElement& element) const {
    const Bags& bags = problem_.bags;
    const int window = min(row(0) % kSubtileWindows, subtile.windows_left - 1);
    const int taps = min(subtile.rows_left - window, static_cast<int>(problem_.window));
    const int64_t bag_row = subtile.row + window + element.tap;
    if (element.tap >= taps || bag_row < 0) return {nullptr, 0, taps - element.tap};
    const int64_t offset = subtile.origin + row_offset(bags, subtile.first_row, bag_row) +
                           element.feature * bags.feature_stride;
    const int element_bytes = converts() ? kConvertedBytes : sizeof(T);
    return {static_cast<const char*>(bags.x) + offset * element_bytes, element.feature,
            taps - element.tap};
  }

  __device__ __forceinline__ Run run_from(const Element& element) const {
    if (!element.source) return {nowhere_, 0};
    const int taps = shape_.adjoin ? element.taps_left : 1;
    return {element.source, taps * static_cast<int>(problem_.bags.features) - element.feature};
  }

  __device__ __forceinline__ Run find_unaligned_run(const Subtile& subtile) const {
    const Bags& bags = problem_.bags;
    const Element element = find(subtile, WindowElement(problem_, depth_));
    const Run run = run_from(element);
    if (!element.source) return {run.source, element.taps_left > 0 ? kScattered : 0};
    const uintptr_t address = reinterpret_cast<uintptr_t>(run.source);
    const bool starts_before_x = address - address % 16 < reinterpret_cast<uintptr_t>(bags.x);
    const bool breaks = run.elements < kChunkDepth<T> && !shape_.adjoin && element.taps_left > 1;
    const bool scattered = converts() || bags.feature_stride != 1 || starts_before_x || breaks;
    return {run.source, scattered ? kScattered : run.elements};
  }

  __device__ __forceinline__ void start_converting(Stage<Traits>& stage,
                                                   SecondChunks<Traits>& second) {
#pragma unroll
    for (int i = 0; i < kRows; ++i) {
      Run& run = runs_[i];
      if constexpr (sizeof(T) == 2) {
        const int bytes = run.elements > 0 ? 16 : 0;
        copy_prefix_async(&stage.windows[place(i)], run.source, bytes);
        copy_prefix_async(&second.chunks[place(i)], run.source + 16, bytes);
      } else {
        copy_async<8>(&stage.windows[place(i)], run.source, run.elements > 0);
      }
      run.advance(kConvertedBytes);
    }
  }

  // Rounds the floats of both chunks into the first, or widens its first half.
  __device__ __forceinline__ void convert(Chunk& chunk, const Chunk& second) const {
    if constexpr (sizeof(T) == 2) {
      const Chunk floats[] = {chunk, second};
      Vector<T, 8> rounded;
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        rounded.elements[i] = narrow<T>(__uint_as_float(floats[i / 4].words[i % 4]));
      }
      chunk = bit_cast<Chunk>(rounded);
    } else if constexpr (sizeof(T) == 4) {
      const Vector<uint32_t, 2> words{{chunk.words[0], chunk.words[1]}};
      chunk = problem_.storage.dtype == DType::Float16 ? widened<__half>(words)
                                                       : widened<__nv_bfloat16>(words);
    }
  }

  template <class Half>
  __device__ __forceinline__ static Chunk widened(const Vector<uint32_t, 2>& words) {
    const auto halves = bit_cast<Vector<Half, 4>>(words);
    Vector<float, 4> floats;
#pragma unroll
    for (int i = 0; i < 4; ++i) floats.elements[i] = widen(halves.elements[i]);
    return bit_cast<Chunk>(floats);
  }

  // Returns the shift. No byte past the run's end is read, and those before its start are dropped.
  __device__ __forceinline__ static uint32_t copy_straddling(const Run& run, Chunk* first,
                                                             Chunk* second) {
    const int shift = reinterpret_cast<uintptr_t>(run.source) % 16;
    const char* source = run.source - shift;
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

  __device__ __forceinline__ void gather(const Subtile& subtile, T* chunk) const {
#pragma unroll 1
    for (int i = 0; i < kChunkDepth<T>; ++i) {
      const char* source = find(subtile, WindowElement(problem_, depth_ + i)).source;
      if (converts()) {
        chunk[i] = narrow<T>(source ? load_as<RealOf<T>>(problem_.storage.dtype, source, 0) : 0);
      } else if constexpr (sizeof(T) >= 4) {
        copy_async<sizeof(T)>(chunk + i, source ? source : nowhere_, source);
      } else {
        chunk[i] = source ? *reinterpret_cast<const T*>(source) : T{};
      }
    }
  }

  const ForwardProblem& problem_;
  const RowShape& shape_;
  const char* nowhere_;
  Run runs_[kRows] = {};
  int depth_ = 0;  // of this thread's next chunks
};

}  // namespace ordinal_ext::cuda
