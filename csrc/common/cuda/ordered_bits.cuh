// Floating-point numbers as keys for a radix sort.
#pragma once

#include <cuda_runtime.h>

#include <cstdint>
#include <cstring>
#include <type_traits>

namespace ordinal_ext::cuda {

// An unsigned integer that sorts as `value` does.
template <class Real>
__device__ __forceinline__ uint64_t ordered_bits(Real value) {
  using Bits = std::conditional_t<sizeof(Real) == 8, uint64_t, uint32_t>;
  constexpr Bits kSign = Bits{1} << (8 * sizeof(Bits) - 1);
  Bits bits;
  memcpy(&bits, &value, sizeof bits);
  return bits & kSign ? ~bits : bits | kSign;
}

}  // namespace ordinal_ext::cuda
