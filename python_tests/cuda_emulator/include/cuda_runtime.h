// The part of CUDA's runtime and language that the kernels use.
#pragma once

#include <cmath>
#include <cstring>
#include <tuple>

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
};

using cudaStream_t = struct Stream*;

namespace emulator {

// The only stream that may be used. It is not the default one, which is null.
inline cudaStream_t current_stream() { return reinterpret_cast<cudaStream_t>(&gpu); }

// The last kernel whose limit on shared memory was raised.
inline std::pair<void (*)(), size_t> raised_limit;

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
                        gpu.reserved_shared_per_block};
  *value = values[attribute];
  return cudaSuccess;
}

inline cudaError_t cudaStreamIsCapturing(cudaStream_t, cudaStreamCaptureStatus* status) {
  *status = emulator::gpu.capturing ? cudaStreamCaptureStatusActive : cudaStreamCaptureStatusNone;
  return cudaSuccess;
}

template <class Kernel>
cudaError_t cudaFuncSetAttribute(Kernel* kernel, cudaFuncAttribute, int bytes) {
  const emulator::Gpu& gpu = emulator::gpu;
  if (bytes > gpu.shared_per_multiprocessor - gpu.reserved_shared_per_block) {
    return cudaErrorInvalidValue;
  }
  emulator::raised_limit = {reinterpret_cast<void (*)()>(kernel), bytes};
  return cudaSuccess;
}

template <class... Params, class... Args>
cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t* config, void (*kernel)(Params...),
                               const Args&... args) {
  const unsigned blocks = config->gridDim.x, threads = config->blockDim.x;
  if (blocks == 0 || threads == 0 || threads > 1024 || threads % emulator::kLanes) {
    return cudaErrorInvalidConfiguration;
  }
  const bool raised = emulator::raised_limit.first == reinterpret_cast<void (*)()>(kernel);
  if (config->stream != emulator::current_stream() ||
      config->dynamicSmemBytes > (raised ? emulator::raised_limit.second : 48 * 1024)) {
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
