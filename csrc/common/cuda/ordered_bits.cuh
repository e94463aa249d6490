// Floating-point numbers as keys for a radix sort.
#pragma once

#include <cstdint>
#include <type_traits>

#include "common/cuda/numeric.cuh"

namespace ordinal_ext::cuda {

// An unsigned integer that sorts as `value` does.
template <class Real>
__device__ __forceinline__ uint64_t ordered_bits(Real value) {
  using Bits = std::conditional_t<sizeof(Real) == 8, uint64_t, uint32_t>;
  constexpr Bits kSign = Bits{1} << (8 * sizeof(Bits) - 1);
  const Bits bits = bit_cast<Bits>(value);
  return bits & kSign ? ~bits : bits | kSign;
}

}  // namespace ordinal_ext::cuda
