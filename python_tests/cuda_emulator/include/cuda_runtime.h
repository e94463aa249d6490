// The part of CUDA's runtime and language that the kernels use.
#pragma once

#include <cmath>
#include <cstring>
#include <functional>
#include <map>
#include <tuple>
#include <utility>

#include "runtime/instructions.h"
#include "runtime/memory.h"

#define __global__
#define __host__
#define __device__
#define __forceinline__ inline __attribute__((always_inline))
#define __launch_bounds__(...)

#define threadIdx (::emulator::place().thread)
#define blockIdx (::emulator::place().block)
#define __syncthreads() ::emulator::block_barrier(__FILE__, __LINE__)

// These cannot be macros, since a launch's configuration has members of the same names.
template <emulator::Index emulator::Place::* kWhich>
struct BuiltInSize {
  struct {
    __forceinline__ operator unsigned() const { return (emulator::place().*kWhich).x; }
  } x;
};
inline constexpr BuiltInSize<&emulator::Place::threads> blockDim;
inline constexpr BuiltInSize<&emulator::Place::blocks> gridDim;

using std::fma;
using std::fmin;

template <class T>
__forceinline__ T min(T a, T b) {
  return b < a ? b : a;
}

template <class T>
__forceinline__ T max(T a, T b) {
  return a < b ? b : a;
}

__forceinline__ int __ffs(unsigned bits) { return __builtin_ffs(bits); }
__forceinline__ int __popc(unsigned bits) { return __builtin_popcount(bits); }

__forceinline__ unsigned __funnelshift_r(unsigned low, unsigned high, unsigned shift) {
  return static_cast<unsigned>((uint64_t{high} << 32 | low) >> shift % 32);
}

__forceinline__ float __uint_as_float(unsigned bits) {
  float value;
  std::memcpy(&value, &bits, sizeof value);
  return value;
}

// Masks are ignored: the emulator requires the whole warp.
template <class T>
__forceinline__ T __shfl_sync(unsigned, T value, int lane) {
  emulator::Registers registers{{0, 0, static_cast<uint32_t>(lane)}};
  std::memcpy(registers.words, &value, sizeof value);
  registers = emulator::execute_with_warp(emulator::shuffle, registers);
  std::memcpy(&value, registers.words, sizeof value);
  return value;
}

template <class T>
__forceinline__ T __shfl_up_sync(unsigned mask, T value, int distance) {
  const int lane = threadIdx.x % emulator::kLanes;
  return __shfl_sync(mask, value, lane >= distance ? lane - distance : lane);
}

template <class T>
__forceinline__ T __shfl_xor_sync(unsigned mask, T value, int bits) {
  return __shfl_sync(mask, value, threadIdx.x % emulator::kLanes ^ bits);
}

__forceinline__ unsigned __ballot_sync(unsigned, bool vote) {
  return emulator::execute_with_warp(emulator::ballot, {{vote}}).words[0];
}

enum cudaError_t { cudaSuccess, cudaErrorInvalidValue, cudaErrorInvalidConfiguration };
enum cudaFuncAttribute { cudaFuncAttributeMaxDynamicSharedMemorySize };
enum cudaStreamCaptureStatus { cudaStreamCaptureStatusNone, cudaStreamCaptureStatusActive };
enum cudaDeviceAttr {
  cudaDevAttrMultiProcessorCount,
  cudaDevAttrMaxSharedMemoryPerMultiprocessor,
  cudaDevAttrReservedSharedMemoryPerBlock,
  cudaDevAttrMaxSharedMemoryPerBlockOptin,
  cudaDevAttrL2CacheSize,
};

using cudaStream_t = struct Stream*;

namespace emulator {

// The only stream that may be used. It is not the default one, which is null.
inline cudaStream_t current_stream() { return reinterpret_cast<cudaStream_t>(&gpu); }

inline int most_shared_per_block() {
  return gpu.shared_per_multiprocessor - gpu.reserved_shared_per_block;
}

// Each size of shared memory is a device of its own.
inline int current_device() { return most_shared_per_block() / 1024; }

// As in CUDA, a limit belongs to a function and a device, and stays until it is set again.
inline size_t& shared_memory_limit(const void* kernel) {
  static std::map<std::pair<const void*, int>, size_t> limits;
  return limits.try_emplace({kernel, current_device()}, 48 * 1024).first->second;
}

// What another host thread does just before the next launch.
inline std::function<void()> before_next_launch;

}  // namespace emulator

struct dim3 {
  dim3(unsigned size = 1) : x(size) {}
  unsigned x;
};

struct cudaLaunchConfig_t {
  dim3 gridDim, blockDim;
  size_t dynamicSmemBytes;
  cudaStream_t stream;
};

inline cudaError_t cudaGetLastError() { return cudaSuccess; }

inline const char* cudaGetErrorString(cudaError_t error) {
  return error == cudaErrorInvalidValue ? "invalid argument" : "invalid configuration argument";
}

inline cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int) {
  const emulator::Gpu& gpu = emulator::gpu;
  const int values[] = {gpu.multiprocessors, gpu.shared_per_multiprocessor,
                        gpu.reserved_shared_per_block, emulator::most_shared_per_block(),
                        gpu.l2_bytes};
  *value = values[attribute];
  return cudaSuccess;
}

inline cudaError_t cudaStreamIsCapturing(cudaStream_t, cudaStreamCaptureStatus* status) {
  *status = emulator::gpu.capturing ? cudaStreamCaptureStatusActive : cudaStreamCaptureStatusNone;
  return cudaSuccess;
}

inline cudaError_t cudaMemsetAsync(void* memory, int value, size_t bytes, cudaStream_t stream) {
  if (stream != emulator::current_stream()) return cudaErrorInvalidValue;
  emulator::memory::mark_set(memory, bytes);
  std::memset(memory, value, bytes);
  return cudaSuccess;
}

inline cudaError_t cudaFuncSetAttribute(const void* kernel, cudaFuncAttribute, int bytes) {
  if (bytes > emulator::most_shared_per_block()) return cudaErrorInvalidValue;
  emulator::shared_memory_limit(kernel) = bytes;
  return cudaSuccess;
}

template <class... Params, class... Args>
cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t* config, void (*kernel)(Params...),
                               const Args&... args) {
  const unsigned blocks = config->gridDim.x, threads = config->blockDim.x;
  if (blocks == 0 || threads == 0 || threads > 1024 || threads % emulator::kLanes) {
    return cudaErrorInvalidConfiguration;
  }
  if (const auto other_thread = std::exchange(emulator::before_next_launch, {})) other_thread();
  const size_t limit = emulator::shared_memory_limit(reinterpret_cast<const void*>(kernel));
  if (config->stream != emulator::current_stream() || config->dynamicSmemBytes > limit) {
    return cudaErrorInvalidValue;
  }

  struct Call {
    void (*kernel)(Params...);
    std::tuple<Params...> params;
  };
  const Call call{kernel, {args...}};
  static_assert(sizeof call <= 4096, "the limit on a kernel's parameters");
  const auto run = [](const void* given) {
    const Call& call = *static_cast<const Call*>(given);
    std::apply(call.kernel, call.params);
  };
  emulator::memory::add(&call, sizeof call, emulator::memory::Kind::Parameters);
  emulator::run_grid(
      {reinterpret_cast<uintptr_t>(kernel), blocks, threads, config->dynamicSmemBytes}, run, &call);
  emulator::memory::remove(&call);
  return cudaSuccess;
}
