// The twin of csrc/common/cuda/intrinsics.cuh, which says what each function does.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <type_traits>

namespace ordinal_ext::cuda {

using emulator::commit_copies;
using emulator::has_tensor_cores;

template <class... Values>
__forceinline__ void reject(const char* format, Values... values) {
  emulator::trip_assertion(format, static_cast<long long>(values)...);
}

template <class Layout>
__forceinline__ Layout& shared_memory() {
  return *static_cast<Layout*>(emulator::shared_memory());
}

template <class T>
__forceinline__ const T* computed_once(const T* pointer) {
  return pointer;
}

template <int kBytes>
__forceinline__ void copy_async(void* shared, const void* global, bool wanted) {
  static_assert(kBytes == 4 || kBytes == 8 || kBytes == 16);
  emulator::start_copy(shared, global, kBytes, wanted ? kBytes : 0);
}

__forceinline__ void copy_prefix_async(void* shared, const void* global, int bytes) {
  emulator::start_copy(shared, global, 16, bytes);
}

template <int kPending>
__forceinline__ void wait_for_copies() {
  emulator::wait_for_copies(kPending);
}

__forceinline__ void load_matrices(uint32_t (&pairs)[4], const void* row) {
  if (reinterpret_cast<uintptr_t>(row) % 16) emulator::fault("a matrix row is misaligned");
  emulator::memory::read(row, sizeof pairs);
  emulator::Registers registers{};
  std::memcpy(registers.words, row, sizeof pairs);
  registers = emulator::execute_with_warp(emulator::transpose_matrices, registers);
  std::memcpy(pairs, registers.words, sizeof pairs);
}

template <class Real>
__forceinline__ Real max_or_nan(Real a, Real b) {
  return std::isnan(a) || std::isnan(b) ? NAN : std::fmax(a, b);
}

// Half away from zero. NaN stays NaN, even if its payload is all in the lowest bits.
__forceinline__ uint32_t round_to_tf32(float value) {
  uint32_t bits;
  std::memcpy(&bits, &value, sizeof bits);
  return (std::isnan(value) ? 0x7fffffff : bits + 0x1000) & ~0x1fffu;
}

template <class T>
__forceinline__ void multiply_add(float (&c)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
  emulator::Registers registers{{0, 0, 0, 0, a[0], a[1], a[2], a[3], b0, b1}};
  std::memcpy(registers.words, c, sizeof c);
  registers =
      emulator::execute_with_warp(std::is_same_v<T, float>    ? emulator::multiply_add_tf32
                                  : std::is_same_v<T, __half> ? emulator::multiply_add_float16
                                                              : emulator::multiply_add_bfloat16,
                                  registers);
  std::memcpy(c, registers.words, sizeof c);
}

}  // namespace ordinal_ext::cuda
