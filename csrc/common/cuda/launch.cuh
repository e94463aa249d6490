// Checked kernel launches, and a thread's place in a one-dimensional grid.
#pragma once

#include <algorithm>
#include <cstdint>
#include <mutex>
#include <set>
#include <utility>

#include "common/cuda/context.h"

namespace ordinal_ext::cuda {

inline constexpr int kWarpSize = 32;
inline constexpr unsigned kAllLanes = 0xffffffff;
inline constexpr int kBlockThreads = 256;  // of every kernel that does not say otherwise
inline constexpr int kBlockWarps = kBlockThreads / kWarpSize;

// For a launch bound; with none, ptxas may spill to gain occupancy. The default leaves a thread 64
// registers. Before sm_80, a multiprocessor has room for about half as many blocks.
__host__ __device__ constexpr int resident_blocks(int blocks = 4) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 800
  return (blocks + 1) / 2;
#else
  return blocks;
#endif
}

__host__ __device__ constexpr int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }

struct Grid {
  int64_t blocks;
  size_t shared_bytes = 0;
  int threads = kBlockThreads;
};

// Blocks for a kernel that strides over its threads' work: enough to fill the device, and no more.
inline int64_t striding_blocks(const Context& context, int64_t threads) {
  return std::clamp<int64_t>(ceil_div(threads, kBlockThreads), 1, 8 * context.multiprocessors());
}

inline constexpr int kMostBlockThreads = 1024;

// Threads for a block that works alone: whole warps, and as many as it could keep busy.
inline int threads_of_one_block(int64_t threads) {
  return std::clamp<int64_t>(ceil_div(threads, kWarpSize) * kWarpSize, kWarpSize,
                             kMostBlockThreads);
}

// A kernel's limit of shared memory on a device holds for all host threads. So it is raised once,
// to the most there is: a limit that followed each launch could drop just before another's.
inline void allow_all_shared_memory(const Context& context, const void* kernel) {
  static std::mutex mutex;
  static std::set<std::pair<const void*, int>> raised;
  const std::lock_guard lock(mutex);
  if (raised.count({kernel, context.device})) return;
  check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                             context.attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin)),
        "reserving shared memory");
  raised.insert({kernel, context.device});
}

template <class... Params, class... Args>
void launch(const Context& context, void (*kernel)(Params...), const Grid& grid,
            const Args&... args) {
  check(grid.blocks <= INT32_MAX ? cudaSuccess : cudaErrorInvalidConfiguration, "sizing a grid");
  if (grid.shared_bytes > 48 * 1024) {
    allow_all_shared_memory(context, reinterpret_cast<const void*>(kernel));
  }
  cudaLaunchConfig_t config{};
  config.gridDim = dim3(static_cast<unsigned>(grid.blocks));
  config.blockDim = dim3(grid.threads);
  config.dynamicSmemBytes = grid.shared_bytes;
  config.stream = context.stream;
  check(cudaLaunchKernelEx(&config, kernel, args...), "launching a kernel");
}

__device__ __forceinline__ int lane() { return threadIdx.x % kWarpSize; }
__device__ __forceinline__ int warp() { return threadIdx.x / kWarpSize; }
__device__ __forceinline__ int64_t grid_threads() { return int64_t{gridDim.x} * blockDim.x; }
__device__ __forceinline__ int64_t grid_thread() {
  return int64_t{blockIdx.x} * blockDim.x + threadIdx.x;
}

}  // namespace ordinal_ext::cuda
