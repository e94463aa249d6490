// Reads arrays whose element type is known only at run time.
#pragma once

#include "common/cuda/numeric.cuh"

namespace ordinal_ext::cuda {

// An array of doubles must be read as doubles.
template <class Real>
__device__ __forceinline__ Real load_as(const FloatArray& array, int64_t i) {
  if (std::is_same_v<Real, double> && array.type == DType::Float64) {
    return load<double>(array.data, i);
  }
  return array.type == DType::BFloat16  ? load<__nv_bfloat16>(array.data, i)
         : array.type == DType::Float16 ? load<__half>(array.data, i)
                                        : load<float>(array.data, i);
}

}  // namespace ordinal_ext::cuda
