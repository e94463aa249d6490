// What the host side of a CUDA op needs from its caller.
#pragma once

#include <cuda_runtime.h>

#include <cstdint>
#include <functional>
#include <stdexcept>
#include <string>
#include <tuple>
#include <type_traits>
#include <utility>

namespace ordinal_ext::cuda {

inline void check(cudaError_t status, const char* action) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // or a later, sound call could report it again
  throw std::runtime_error(std::string("CUDA error while ") + action + ": " +
                           cudaGetErrorString(status));
}

template <class T>
using CountOf = std::conditional_t<true, int64_t, T>;

struct Context {
  int device;  // already current
  cudaStream_t stream;
  // Uninitialised device memory, aligned for any access, that lasts until the op's kernels end.
  std::function<void*(int64_t bytes)> allocate_bytes;

  template <class T>
  T* allocate(int64_t count) const {
    return static_cast<T*>(allocate_bytes(count * int64_t{sizeof(T)}));
  }

  // Several arrays in one allocation, each aligned as well as it is.
  template <class... T>
  std::tuple<T*...> allocate_together(CountOf<T>... counts) const {
    const auto padded = [](int64_t bytes) { return (bytes + 255) / 256 * 256; };
    char* next = allocate<char>((padded(counts * sizeof(T)) + ...));
    return {reinterpret_cast<T*>(std::exchange(next, next + padded(counts * sizeof(T))))...};
  }

  int attribute(cudaDeviceAttr which) const {
    int value = 0;
    check(cudaDeviceGetAttribute(&value, which, device), "querying the device");
    return value;
  }

  int multiprocessors() const { return attribute(cudaDevAttrMultiProcessorCount); }
};

}  // namespace ordinal_ext::cuda
