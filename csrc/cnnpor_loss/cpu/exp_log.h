// The exponential and the logarithm of vectors, on the ranges that a softmax needs.
#pragma once

#include <cmath>
#include <cstdint>
#include <initializer_list>

#include "isa/vector.h"

OX_BEGIN_TARGET
namespace ordinal_ext::cnnpor_loss::OX_ISA {

using Floats = Vector<float>;
using Doubles = Vector<double>;
using Bits = Vector<uint32_t>;

constexpr int kMantissaBits = 23;
// ln 2 in two parts. The first has so few bits that its product with an exponent is exact.
constexpr float kLn2Head = 0x1.62e4p-1f, kLn2Tail = 0.6931471805599453 - kLn2Head;

// Horner's rule, from the highest power's coefficient down.
template <class... Lower>
OX_INLINE Floats polynomial(Floats x, float highest, Lower... lower) {
  Floats sum = broadcast(highest);
  ((sum = multiply_add(sum, x, broadcast<float>(lower))), ...);
  return sum;
}

// For x <= 0, or NaN. Where the result would be subnormal, it is 0.
OX_INLINE Floats exp(Floats x) {
  // With this added, a float's lowest bits hold the nearest integer, as a biased exponent.
  constexpr float kRounder = 0x1.8p23f + 127;
  const Floats rounded = multiply_add(x, broadcast(1.442695f), broadcast(kRounder));
  const Floats exponent = rounded - kRounder;
  const Floats rest =
      multiply_add(exponent, broadcast(-kLn2Tail), multiply_add(exponent, broadcast(-kLn2Head), x));
  const Floats series =
      polynomial(rest, 1. / 5040, 1. / 720, 1. / 120, 1. / 24, 1. / 6, 1. / 2, 1, 1);
  return x < -87.3f ? Floats{} : series * Floats(Bits(rounded) << kMantissaBits);
}

// For finite x >= 1, or NaN.
OX_INLINE Floats log(Floats x) {
  constexpr uint32_t kRootOfHalf = 0x3f3504f3;
  const Bits power = (Bits(x) - kRootOfHalf) >> kMantissaBits;
  const Floats exponent = __builtin_convertvector(Vector<int32_t>(power), Floats);
  const Floats mantissa = Floats(Bits(x) - (power << kMantissaBits));  // from √½ to √2
  const Floats z = (mantissa - 1) / (mantissa + 1);                    // its log is 2 atanh(z)
  const Floats series = z * polynomial(z * z, 2. / 9, 2. / 7, 2. / 5, 2. / 3, 2);
  const Floats result = multiply_add(exponent, broadcast(kLn2Head),
                                     multiply_add(exponent, broadcast(kLn2Tail), series));
  return x == x ? result : x;
}

OX_INLINE Doubles exp(Doubles x) {
  for (int lane = 0; lane < kLanes<double>; ++lane) x[lane] = std::exp(x[lane]);
  return x;
}

OX_INLINE Doubles log(Doubles x) {
  for (int lane = 0; lane < kLanes<double>; ++lane) x[lane] = std::log(x[lane]);
  return x;
}

}  // namespace ordinal_ext::cnnpor_loss::OX_ISA
OX_END_TARGET
