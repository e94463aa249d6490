// Rounds a vector to small integers, and measures what that loses.
#pragma once

#include <cstdint>

#include "bag_max/screen/product.h"
#include "common/threads.h"

OX_BEGIN_TARGET
namespace ordinal_ext::bag_max::OX_ISA {

// With norms between these, no square, product or sum overflows, and what underflows is negligible.
constexpr float kMinNorm = 0x1p-40f, kMaxNorm = 0x1p40f;

// For y = values - centre, the integers are q = round(scale * y).
struct Quantised {
  float scale;
  float norm;      // of y, plus kMinNorm
  float residual;  // the norm of scale * y - q

  bool in_range() const { return norm <= kMaxNorm; }  // false for NaN
};

// Values go into words a vector at a time, so none crosses a lane. That shuffles them, but rows and
// filters alike.
constexpr int64_t words_in(int64_t depth, int bits) {
  return kLanes<float> * ceil_div(depth, kLanes<float> * 32 / bits);
}

// Writes `q + offset` to `words`, unless the result is out of range. `centre` and `scratch` have an
// element for each integer of the words, and are zero from `depth` on.
template <class Product>
Quantised quantise(const float* values, const float* centre, int64_t depth, int offset,
                   float* scratch, int32_t* words) {
  using Floats = Vector<float>;
  constexpr int kWidth = kLanes<float>, kParts = 32 / Product::kBits;
  const int64_t whole = depth - depth % (kParts * kWidth);

  Floats squares[kParts] = {}, largest[kParts] = {};
  const auto measure = [&](Floats y, int part) __attribute__((always_inline)) {
    squares[part] = multiply_add(y, y, squares[part]);
    if constexpr (!Product::kLimitsNorm)
      largest[part] = maximum(largest[part], Floats(Words(y) & INT32_MAX));
  };
  for (int64_t i = whole; i < depth; ++i) scratch[i] = values[i] - centre[i];
  for (int64_t i = 0; i < whole; i += kParts * kWidth) {
    OX_UNROLL for (int part = 0; part < kParts; ++part) {
      const int64_t at = i + part * kWidth;
      const Floats y = load(values + at) - load(centre + at);
      store(scratch + at, y);
      measure(y, part);
    }
  }
  if (whole < depth) {
    OX_UNROLL for (int part = 0; part < kParts; ++part)
        measure(load(scratch + whole + part * kWidth), part);
  }
  OX_UNROLL for (int part = 1; part < kParts; ++part) {
    squares[0] += squares[part];
    largest[0] = maximum(largest[0], largest[part]);
  }
  Quantised result{0, __builtin_sqrtf(sum_of_lanes(squares[0])) + kMinNorm, 0};
  if (!result.in_range()) return result;
  result.scale =
      Product::kLimit / (Product::kLimitsNorm ? result.norm : max_of_lanes(largest[0]) + kMinNorm);

  // Adding 1.5 * 2^23 rounds to an integer, and leaves that in the low bits.
  const Floats scale = broadcast(result.scale), magic = broadcast(0x1.8p23f + offset);
  Floats residuals[kParts] = {};
  for (int64_t i = 0; i < depth; i += kParts * kWidth, words += kWidth) {
    Vector<uint32_t> packed{};
    OX_UNROLL for (int part = 0; part < kParts; ++part) {
      const Floats y = load(scratch + i + part * kWidth);
      const Floats shifted = multiply_add(y, scale, magic);
      const Floats residual = multiply_add(y, scale, magic - shifted);
      residuals[part] = multiply_add(residual, residual, residuals[part]);
      packed |=
          Vector<uint32_t>(shifted) << (32 - Product::kBits) >> (32 - Product::kBits * (part + 1));
    }
    store(words, Words(packed));
  }
  OX_UNROLL for (int part = 1; part < kParts; ++part) residuals[0] += residuals[part];
  result.residual = __builtin_sqrtf(sum_of_lanes(residuals[0]));
  return result;
}

}  // namespace ordinal_ext::bag_max::OX_ISA
OX_END_TARGET
