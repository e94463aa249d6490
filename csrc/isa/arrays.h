// Loops over arrays that several kernels share, in the current instruction set.
#pragma once

#include <cstdint>
#include <type_traits>

#include "isa/convert.h"

OX_BEGIN_TARGET
namespace ordinal_ext {
inline namespace OX_ISA {

template <class From, class To>
const To* converted(const void* array, int64_t begin, int64_t count, To* __restrict spare) {
  const From* from = static_cast<const From*>(array) + begin;
  if constexpr (std::is_same_v<From, To>) return from;
  convert(from, count, spare);
  return spare;
}

// `count` elements from `begin` on: in place if they have the type of `spare`, and else copied
// there.
template <class Real>
const Real* read(FloatArray array, int64_t begin, int64_t count, Real* spare) {
  switch (array.type) {
    case DType::Float32:
      return converted<float>(array.data, begin, count, spare);
    case DType::Float64:
      return converted<double>(array.data, begin, count, spare);
    case DType::BFloat16:
      return converted<BFloat16>(array.data, begin, count, spare);
    default:
      return converted<Float16>(array.data, begin, count, spare);
  }
}

inline const int64_t* read(IntArray array, int64_t begin, int64_t count, int64_t* spare) {
  switch (array.type) {
    case IntType::UInt8:
      return converted<uint8_t>(array.data, begin, count, spare);
    case IntType::Int32:
      return converted<int32_t>(array.data, begin, count, spare);
    case IntType::Int64:
      return converted<int64_t>(array.data, begin, count, spare);
    default:
      for (int64_t i = 0; i < count; ++i) spare[i] = array[begin + i];
      return spare;
  }
}

// Adds up `term(0)` to `term(count - 1)` in vectors, in an order that `count` alone fixes.
template <class Term>
OX_INLINE double sum_of(int64_t count, const Term& term) {
  constexpr int kSums = 16;
  double sums[kSums] = {}, total = 0;
  int64_t first = 0;
  for (; first + kSums <= count; first += kSums) {
    OX_PRAGMA(GCC unroll 1)  // unrolled first, the loop would not be vectorised
    for (int lane = 0; lane < kSums; ++lane) sums[lane] += term(first + lane);
  }
  for (; first < count; ++first) total += term(first);
  for (const double sum : sums) total += sum;
  return total;
}

}  // namespace OX_ISA
}  // namespace ordinal_ext
OX_END_TARGET
