// The element types on the device, and the types they accumulate in.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cstdint>
#include <cstring>
#include <type_traits>

#include "common/dtype.h"

namespace ordinal_ext::cuda {

template <class T>
using RealOf = std::conditional_t<std::is_same_v<T, double>, double, float>;

__device__ __forceinline__ float widen(float value) { return value; }
__device__ __forceinline__ double widen(double value) { return value; }
__device__ __forceinline__ float widen(__half value) { return __half2float(value); }
__device__ __forceinline__ float widen(__nv_bfloat16 value) { return __bfloat162float(value); }

template <class T>
__device__ __forceinline__ T narrow(RealOf<T> value) {
  if constexpr (std::is_same_v<T, __half>) {
    return __float2half_rn(value);
  } else if constexpr (std::is_same_v<T, __nv_bfloat16>) {
    return __float2bfloat16_rn(value);
  } else {
    return value;
  }
}

// A stored value as an operand of type T.
template <class T, class Stored>
__device__ __forceinline__ RealOf<T> widen_as(Stored value) {
  return sizeof(Stored) > sizeof(T) ? widen(narrow<T>(widen(value))) : widen(value);
}

template <class To, class From>
__device__ __forceinline__ To bit_cast(const From& from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(static_cast<void*>(&to), &from, sizeof to);
  return to;
}

template <class T>
__device__ __forceinline__ RealOf<T> load(const void* array, int64_t i) {
  return widen(static_cast<const T*>(array)[i]);
}

template <class T>
__device__ __forceinline__ void store(void* array, int64_t i, RealOf<T> value) {
  static_cast<T*>(array)[i] = narrow<T>(value);
}

// The same, where an access is too rare to be worth a kernel for each type that accumulates in
// Real.
template <class Real>
__device__ __forceinline__ Real load_as(DType dtype, const void* array, int64_t i) {
  if (sizeof(Real) == 4 && dtype == DType::BFloat16) return load<__nv_bfloat16>(array, i);
  if (sizeof(Real) == 4 && dtype == DType::Float16) return load<__half>(array, i);
  return load<Real>(array, i);
}

template <class Real>
__device__ __forceinline__ void store_as(DType dtype, void* array, int64_t i, Real value) {
  if (sizeof(Real) == 4 && dtype == DType::BFloat16) return store<__nv_bfloat16>(array, i, value);
  if (sizeof(Real) == 4 && dtype == DType::Float16) return store<__half>(array, i, value);
  store<Real>(array, i, value);
}

// Elements that move in one aligned access.
template <class T, int kCount>
struct alignas(sizeof(T) * kCount) Vector {
  T elements[kCount];
};

inline int64_t bytes_of(DType dtype) {
  return dtype == DType::Float64 ? 8 : dtype == DType::Float32 ? 4 : 2;
}

// Calls `function` with a value of the element type.
template <class Function>
void with_element_type(DType dtype, const Function& function) {
  switch (dtype) {
    case DType::Float32:
      return function(float{});
    case DType::Float64:
      return function(double{});
    case DType::BFloat16:
      return function(__nv_bfloat16{});
    case DType::Float16:
      return function(__half{});
  }
}

}  // namespace ordinal_ext::cuda
