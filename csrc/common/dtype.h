// Element types, as the kernels name them.
#pragma once

#include <cstdint>

#if defined(__CUDACC__)
#define OX_HOST_DEVICE __host__ __device__
#else
#define OX_HOST_DEVICE
#endif

namespace ordinal_ext {

// Float64 accumulates in double, and the others in float.
enum class DType { Float32, Float64, BFloat16, Float16 };

// Contiguous reals whose type is known only at run time. `data` is null for an absent array.
struct FloatArray {
  const void* data = nullptr;
  DType type = DType::Float32;
};

enum class IntType { Int8, UInt8, Int16, UInt16, Int32, UInt32, Int64, UInt64 };

// Contiguous integers whose type is known only at run time. `data` is null for an absent array.
struct IntArray {
  const void* data = nullptr;
  IntType type = IntType::Int64;

  OX_HOST_DEVICE int64_t operator[](int64_t i) const {
    switch (type) {
      case IntType::Int8:
        return static_cast<const int8_t*>(data)[i];
      case IntType::UInt8:
        return static_cast<const uint8_t*>(data)[i];
      case IntType::Int16:
        return static_cast<const int16_t*>(data)[i];
      case IntType::UInt16:
        return static_cast<const uint16_t*>(data)[i];
      case IntType::Int32:
        return static_cast<const int32_t*>(data)[i];
      case IntType::UInt32:
        return static_cast<const uint32_t*>(data)[i];
      case IntType::UInt64: {
        // Saturates, so that a huge value is never taken for a negative `ignore_index`.
        const uint64_t value = static_cast<const uint64_t*>(data)[i];
        return value > uint64_t{INT64_MAX} ? INT64_MAX : static_cast<int64_t>(value);
      }
      default:
        return static_cast<const int64_t*>(data)[i];
    }
  }
};

}  // namespace ordinal_ext
