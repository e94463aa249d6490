// The twin of csrc/binding/cuda_device.h. Here the device's tensors are CPU tensors.
#pragma once

#include <cuda_runtime.h>

#include "binding/tensors.h"

namespace ordinal_ext::binding {

struct DeviceGuard {
  explicit DeviceGuard(int) {}
};

inline int device_of(const Tensor&) { return emulator::current_device(); }

inline cudaStream_t current_stream(int) { return emulator::current_stream(); }

inline bool is_on_host(const Tensor& tensor) {
  // A kernel that reads the host's memory is out of bounds.
  if (emulator::gpu.bags_on_host) emulator::memory::remove(tensor.const_data_ptr());
  return emulator::gpu.bags_on_host;
}

inline void copy_from_host(Tensor& destination, const std::vector<int64_t>& source) {
  void* data = destination.mutable_data_ptr();
  std::memcpy(data, source.data(), source.size() * sizeof(int64_t));
  emulator::memory::mark_set(data, source.size() * sizeof(int64_t));
  ++emulator::counts.allocations;  // the pinned buffer
}

}  // namespace ordinal_ext::binding
