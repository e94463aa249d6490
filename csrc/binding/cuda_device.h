// All that the CUDA binding asks of torch's devices. The tests' emulator has a twin of this file.
#pragma once

#include <torch/csrc/stable/accelerator.h>
#include <torch/csrc/stable/ops.h>

#include <algorithm>

#include "binding/tensors.h"
#include "common/cuda/context.h"

namespace ordinal_ext::binding {

using torch::stable::accelerator::DeviceGuard;

inline int device_of(const Tensor& tensor) { return tensor.get_device_index(); }

inline cudaStream_t current_stream(int device) {
  void* stream = nullptr;
  TORCH_ERROR_CODE_CHECK(aoti_torch_get_current_cuda_stream(device, &stream));
  return static_cast<cudaStream_t>(stream);
}

inline bool is_on_host(const Tensor& tensor) { return tensor.is_cpu(); }

// Queues a copy from `source`, which may change as soon as this returns. Only a copy from pinned
// memory never waits for the device, and torch keeps that memory until the copy is done.
inline void copy_from_host(Tensor& destination, const std::vector<int64_t>& source) {
  const Tensor pinned = torch::stable::empty(
      destination.sizes(), ScalarType::Long, std::nullopt,
      torch::stable::Device(torch::headeronly::DeviceType::CPU), /*pin_memory=*/true);
  std::copy(source.begin(), source.end(), static_cast<int64_t*>(pinned.mutable_data_ptr()));
  torch::stable::copy_(destination, pinned, /*non_blocking=*/true);
}

}  // namespace ordinal_ext::binding
