// A response that may win, and the order of such responses.
#pragma once

#include <cmath>
#include <cstdint>
#include <type_traits>

#include "bag_pool/params.h"
#include "common/cuda/launch.cuh"

namespace ordinal_ext::cuda {

// While a split is under way, `index` is a slot: it counts the rows of that split's subtiles, and
// an int could hold it. It is as wide as the value, so that a stored candidate has no padding. A
// winner's index counts the windows of its bag.
template <class Real, class Index = std::conditional_t<sizeof(Real) == 4, int32_t, int64_t>>
struct alignas(2 * sizeof(Index)) Candidate {
  static constexpr Index kNowhere = sizeof(Index) == 4 ? INT32_MAX : INT64_MAX;

  Real value;
  Index index;

  // Every response beats it.
  __device__ __forceinline__ static Candidate none() { return {-Real(INFINITY), kNowhere}; }
  __device__ __forceinline__ bool exists() const { return index != kNowhere; }

  // NaN first, then the higher value, then the lower index.
  __device__ __forceinline__ bool beats(const Candidate& other) const {
    return index < other.index ? !bag_pool::displaces(other.value, value)
                               : bag_pool::displaces(value, other.value);
  }

  __device__ __forceinline__ void meet(const Candidate& other) {
    const bool beaten = other.beats(*this);
    value = beaten ? other.value : value;
    index = beaten ? other.index : index;
  }

  __device__ __forceinline__ Candidate from_lane_xor(int bits) const {
    return {__shfl_xor_sync(kAllLanes, value, bits), __shfl_xor_sync(kAllLanes, index, bits)};
  }

  // `shift` is the index in the bag that slot 0 would have. A slot before the bag's start stands
  // for its first window: see `Max`.
  __device__ __forceinline__ Candidate<Real, int64_t> in_bag(int64_t shift) const {
    if (!exists()) return Candidate<Real, int64_t>::none();
    return {value, max(index + shift, int64_t{0})};
  }
};

}  // namespace ordinal_ext::cuda
