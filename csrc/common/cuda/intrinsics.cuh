// All the inline PTX, and whatever else is not plain C++. The tests' emulator has a twin of this
// file, and of no other.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cstdint>
#include <cstdio>
#include <type_traits>

// Bad input must stop a release build too.
#pragma push_macro("NDEBUG")
#undef NDEBUG
#include <cassert>

namespace ordinal_ext::cuda {

// Prints the message and trips a device-side assertion. No later kernel runs, but this kernel's
// other threads may go on, so they must take no address from what this one has yet to write.
template <class... Values>
__device__ __forceinline__ void reject(const char* format, Values... values) {
  printf(format, static_cast<long long>(values)...);
  assert(!"ordinal_ext was given a bad value, which is printed on standard output");
}

// The block's shared memory, whose size the launch gave.
template <class Layout>
__device__ __forceinline__ Layout& shared_memory() {
  extern __shared__ __align__(128) unsigned char bytes[];
  return *reinterpret_cast<Layout*>(bytes);
}

__device__ __forceinline__ bool has_tensor_cores() {
#if __CUDA_ARCH__ >= 800
  return true;
#else
  return false;
#endif
}

// Hides where a pointer into global memory came from. Otherwise nvcc saves a register by working
// it out again inside each loop that uses it.
template <class T>
__device__ __forceinline__ const T* computed_once(const T* pointer) {
  asm volatile("" : "+l"(pointer));
  __builtin_assume(__isGlobal(pointer));
  return pointer;
}

__device__ __forceinline__ uint32_t shared_address(const void* pointer) {
  return static_cast<uint32_t>(__cvta_generic_to_shared(pointer));
}

// Starts to copy 4, 8 or 16 aligned bytes from global to shared memory. If not `wanted`, it reads
// nothing, wherever `global` points, and writes zeros.
template <int kBytes>
__device__ __forceinline__ void copy_async(void* shared, const void* global, bool wanted) {
#if __CUDA_ARCH__ >= 800
  const size_t source = __cvta_generic_to_global(global);
  const int source_bytes = wanted ? kBytes : 0;
  if constexpr (kBytes == 16) {
    asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16, %2;"
                 :
                 : "r"(shared_address(shared)), "l"(source), "r"(source_bytes));
  } else {
    asm volatile("cp.async.ca.shared.global.L2::128B [%0], [%1], %2, %3;"
                 :
                 : "r"(shared_address(shared)), "l"(source), "n"(kBytes), "r"(source_bytes));
  }
#else
  using Word =
      std::conditional_t<kBytes == 16, uint4, std::conditional_t<kBytes == 8, uint2, int> >;
  *static_cast<Word*>(shared) = wanted ? *static_cast<const Word*>(global) : Word{};
#endif
}

// Like `copy_async<16>`, but reads only the first `bytes` and fills up with zeros. It goes through
// the first-level cache, since it serves for copies that overlap.
__device__ __forceinline__ void copy_prefix_async(void* shared, const void* global, int bytes) {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.ca.shared.global.L2::128B [%0], [%1], 16, %2;"
               :
               : "r"(shared_address(shared)), "l"(__cvta_generic_to_global(global)), "r"(bytes));
#else
  *static_cast<uint4*>(shared) = bytes == 16 ? *static_cast<const uint4*>(global) : uint4{};
#pragma unroll 1
  for (int i = 0; i < bytes % 16; ++i) {
    static_cast<char*>(shared)[i] = static_cast<const char*>(global)[i];
  }
#endif
}

// Makes a group of the copies that this thread has started since the last call.
__device__ __forceinline__ void commit_copies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.commit_group;" ::: "memory");
#endif
}

// Waits for all this thread's groups of copies but the newest `kPending`.
template <int kPending>
__device__ __forceinline__ void wait_for_copies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_group %0;" ::"n"(kPending) : "memory");
#endif
}

// The warp loads four 8 x 8 matrices of 16-bit elements. Lane l points at row l % 8 of matrix
// l / 8, and receives from each matrix the pair l % 4 of row l / 4.
__device__ __forceinline__ void load_matrices(uint32_t (&pairs)[4], const void* row) {
#if __CUDA_ARCH__ >= 800
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(pairs[0]), "=r"(pairs[1]), "=r"(pairs[2]), "=r"(pairs[3])
               : "r"(shared_address(row))
               : "memory");
#endif
}

// The higher value, or NaN if either is.
template <class Real>
__device__ __forceinline__ Real max_or_nan(Real a, Real b) {
#if __CUDA_ARCH__ >= 800
  if constexpr (std::is_same_v<Real, float>) {
    asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
    return a;
  }
#endif
  return b > a || b != b ? b : a;
}

// A tensor core ignores a float's 13 lowest bits, so they are rounded off first.
__device__ __forceinline__ uint32_t round_to_tf32(float value) {
  uint32_t bits = 0;
#if __CUDA_ARCH__ >= 800
  asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(bits) : "f"(value));
#endif
  return bits;
}

// The warp adds a (16 x k) times b (k x 8) to c, each spread over its lanes as PTX lays them out.
// k is 16 in half precision, and 8 for floats, which are taken as TF32.
template <class T>
__device__ __forceinline__ void multiply_add(float (&c)[4], const uint32_t (&a)[4], uint32_t b0,
                                             uint32_t b1) {
#if __CUDA_ARCH__ >= 800
#define OX_MMA(SHAPE, TYPE)                                                           \
  asm volatile("mma.sync.aligned." SHAPE ".row.col.f32." TYPE "." TYPE                \
               ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
               : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])                       \
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))
  if constexpr (std::is_same_v<T, float>) {
    OX_MMA("m16n8k8", "tf32");
  } else if constexpr (std::is_same_v<T, __half>) {
    OX_MMA("m16n8k16", "f16");
  } else {
    OX_MMA("m16n8k16", "bf16");
  }
#undef OX_MMA
#endif
}

}  // namespace ordinal_ext::cuda

#pragma pop_macro("NDEBUG")
