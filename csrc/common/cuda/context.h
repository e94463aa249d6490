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
#include <vector>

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

  void fill_with_zeros(void* memory, int64_t bytes) const {
    check(cudaMemsetAsync(memory, 0, bytes, stream), "clearing memory");
  }

  int attribute(cudaDeviceAttr which) const {
    int value = 0;
    check(cudaDeviceGetAttribute(&value, which, device), "querying the device");
    return value;
  }

  int multiprocessors() const { return attribute(cudaDevAttrMultiProcessorCount); }
};

// For a loop whose passes make like allocations: each pass gets the memory of the one before, which
// the stream's order makes safe.
class ReusedWorkspace {
 public:
  explicit ReusedWorkspace(const Context& context) : context_(context) {}

  Context next_pass() {
    next_ = 0;
    return {context_.device, context_.stream, [this](int64_t bytes) { return take(bytes); }};
  }

 private:
  struct Allocation {
    void* memory = nullptr;
    int64_t bytes = 0;
  };

  void* take(int64_t bytes) {
    if (next_ == allocations_.size()) allocations_.emplace_back();
    Allocation& allocation = allocations_[next_++];
    if (allocation.bytes < bytes) allocation = {context_.allocate_bytes(bytes), bytes};
    return allocation.memory;
  }

  const Context& context_;
  std::vector<Allocation> allocations_;
  size_t next_ = 0;
};

}  // namespace ordinal_ext::cuda
