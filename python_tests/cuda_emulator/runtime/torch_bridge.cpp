// Declares each tensor to the checker as the binding takes its address, and is driven by device.py.
#include <cuda_runtime.h>
#include <dlfcn.h>
#include <torch/csrc/stable/c/shim.h>

#include "runtime/emulator.h"
#include "runtime/memory.h"

namespace {

using emulator::memory::Kind;

AOTITorchError declare(AtenTensorHandle tensor, void** data, bool writable) {
  int64_t dimensions, elements, *sizes, *strides;
  int32_t dtype;
  if (aoti_torch_get_data_ptr(tensor, data) || aoti_torch_get_dim(tensor, &dimensions) ||
      aoti_torch_get_numel(tensor, &elements) || aoti_torch_get_sizes(tensor, &sizes) ||
      aoti_torch_get_strides(tensor, &strides) || aoti_torch_get_dtype(tensor, &dtype)) {
    return AOTI_TORCH_FAILURE;
  }
  int64_t extent = elements > 0;
  for (int64_t i = 0; i < dimensions && extent; ++i) extent += (sizes[i] - 1) * strides[i];
  const Kind kind = !writable                           ? Kind::Input
                    : dtype == aoti_torch_dtype_uint8() ? Kind::Workspace
                                                        : Kind::Output;
  emulator::memory::add(*data, extent * aoti_torch_dtype_element_size(dtype), kind);
  return AOTI_TORCH_SUCCESS;
}

}  // namespace

extern "C" {

// The Makefile renames these two, so that the binding calls them in place of torch's.
AOTITorchError torch_get_const_data_ptr(AtenTensorHandle tensor, const void** data) {
  return declare(tensor, const_cast<void**>(data), false);
}

AOTITorchError torch_get_mutable_data_ptr(AtenTensorHandle tensor, void** data) {
  return declare(tensor, data, true);
}

[[gnu::visibility("default")]] void emulator_begin_op(const emulator::Gpu* gpu) {
  emulator::gpu = *gpu;
  emulator::launches.clear();
  emulator::counts = {};
  emulator::memory::remove_all();
}

// These two are for kernels that are called without the binding.
[[gnu::visibility("default")]] void emulator_declare(void* data, size_t bytes, bool writable) {
  emulator::memory::add(data, bytes, writable ? Kind::Workspace : Kind::Input);
}

[[gnu::visibility("default")]] void* emulator_stream() { return emulator::current_stream(); }

// The caller keeps `file` alive. Line 0 drops nothing.
[[gnu::visibility("default")]] void emulator_drop_barrier(const char* file, int line) {
  emulator::dropped_barrier = {file, line};
}

[[gnu::visibility("default")]] bool emulator_outputs_are_set() {
  return emulator::memory::outputs_are_set();
}

[[gnu::visibility("default")]] emulator::Counts emulator_counts() { return emulator::counts; }

[[gnu::visibility("default")]] bool emulator_get_launch(size_t index, emulator::Launch* launch) {
  if (index >= emulator::launches.size()) return false;
  *launch = emulator::launches[index];
  Dl_info library;
  dladdr(reinterpret_cast<void*>(launch->kernel), &library);
  launch->kernel -= reinterpret_cast<uintptr_t>(library.dli_fbase);  // as `nm` shows it
  return true;
}

}  // extern "C"
