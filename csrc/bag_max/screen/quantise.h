// Rounds vectors to small integers, and measures what that loses.
#pragma once

#include <algorithm>
#include <cstdint>

#include "bag_max/screen/product.h"
#include "common/threads.h"

OX_BEGIN_TARGET
namespace ordinal_ext::bag_max::OX_ISA {

// With norms between these, no square, product or sum overflows, and what underflows is negligible.
constexpr float kMinNorm = 0x1p-40f, kMaxNorm = 0x1p40f;

// Vectors are quantised four at a time, which shares the sums across lanes, and hides their
// latency.
constexpr int kQuantisedAtOnce = 4;
using Four = Vector<float, kQuantisedAtOnce>;
using FourVectors = const float* [kQuantisedAtOnce];

// For y = values - centre, the integers are q = round(scale * y).
struct Quantised {
  Four scale;
  Four norm;      // of y, plus kMinNorm
  Four residual;  // the norm of scale * y - q

  bool in_range() const {
    const auto fits = norm <= kMaxNorm;  // false for NaN
    return fits[0] & fits[1] & fits[2] & fits[3];
  }
};

// Values go into words a vector at a time, so none crosses a lane. That shuffles them, but rows and
// filters alike.
constexpr int64_t words_in(int64_t depth, int bits) {
  return kLanes<float> * ceil_div(depth, kLanes<float> * 32 / bits);
}

OX_INLINE Four square_roots(Four squares) {
  OX_UNROLL for (int i = 0; i < kQuantisedAtOnce; ++i) squares[i] = __builtin_sqrtf(squares[i]);
  return squares;
}

// Writes `q + offset` to `words`, [4, words_in(depth)], unless the result is out of range. `centre`
// has an element for each integer of the words, and is zero from `depth` on. The scales are what
// `limit` allows, and at most `max_scales`.
template <class Product>
OX_INLINE Quantised quantise(const FourVectors& vectors, const float* centre, int64_t depth,
                             float limit, Four max_scales, int offset, int32_t* words) {
  using Floats = Vector<float>;
  using Bits = Vector<uint32_t>;
  constexpr int kWidth = kLanes<float>, kBits = Product::kBits, kParts = 32 / kBits;
  constexpr int kStep = kParts * kWidth, kCount = kQuantisedAtOnce;
  const int64_t whole = depth - depth % kStep, width = words_in(depth, kBits);

  float tails[kCount][kStep];
  const float* from[kCount] = {vectors[0], vectors[1], vectors[2], vectors[3]};
  const FourVectors last = {tails[0], tails[1], tails[2], tails[3]};
  for (int v = 0; v < kCount && whole < depth; ++v) {
    std::fill_n(tails[v], kStep, 0.f);
    std::copy(from[v] + whole, from[v] + depth, tails[v]);
  }

  Floats squares[kCount] = {}, largest[kCount] = {};
  const auto measure = [&](const FourVectors& values, int64_t at,
                           const float* middle) __attribute__((always_inline)) {
    OX_UNROLL for (int part = 0; part < kStep; part += kWidth) {
      OX_UNROLL for (int v = 0; v < kCount; ++v) {
        const Floats y = load(values[v] + at + part) - load(middle + part);
        squares[v] = multiply_add(y, y, squares[v]);
        if constexpr (!Product::kLimitsNorm)
          largest[v] = Floats(maximum(Words(largest[v]), Words(y) & INT32_MAX));
      }
    }
  };
  for (int64_t i = 0; i < whole; i += kStep) measure(from, i, centre + i);
  if (whole < depth) measure(last, 0, centre + whole);
  Quantised result{{}, square_roots(fold_each<false>(squares)) + kMinNorm, {}};
  if (!result.in_range()) return result;
  const Four size = Product::kLimitsNorm ? result.norm : fold_each<true>(largest) + kMinNorm;
  result.scale = minimum(limit / size, max_scales);

  // Adding 1.5 * 2^23 rounds to an integer, and leaves that in the low bits. With a bias, none is
  // negative, so adding shifted copies packs them. Flipping the top bits then removes a sign's
  // bias.
  constexpr uint32_t kMagicBits = 0x4b400000, kEachPart = kBits == 8 ? 0x01010101 : 0x00010001;
  const int bias = offset ? offset : 1 << (kBits - 1);
  const Floats magic = broadcast(0x1.8p23f + bias);
  const uint32_t signs = offset ? 0 : bias * kEachPart;
  Floats scales[kCount], residuals[kCount] = {};
  OX_UNROLL for (int v = 0; v < kCount; ++v) scales[v] = broadcast(result.scale[v]);
  const auto round = [&](const FourVectors& values, int64_t at,
                         const float* middle) __attribute__((always_inline)) {
    OX_UNROLL for (int v = 0; v < kCount; ++v) {
      Bits packed = Bits{} - kMagicBits * kEachPart;
      Floats lost;
      OX_UNROLL for (int part = 0; part < kParts; ++part) {
        const Floats y = load(values[v] + at + part * kWidth) - load(middle + part * kWidth);
        const Floats shifted = multiply_add(y, scales[v], magic);
        lost = multiply_add(y, scales[v], magic - shifted);
        residuals[v] = multiply_add(lost, lost, residuals[v]);
        packed += Bits(shifted) << kBits * part;
      }
      store(words + v * width, Words(packed ^ signs));
    }
    words += kWidth;
  };
  for (int64_t i = 0; i < whole; i += kStep) round(from, i, centre + i);
  if (whole < depth) round(last, 0, centre + whole);
  result.residual = square_roots(fold_each<false>(residuals));
  return result;
}

// The largest scale of `filter` at which no 16-bit sum of a product with kShortSums can overflow:
// not even if a row is at its highest on the elements of one sign, and zero on the others.
template <class Product>
float max_short_sum_scale(const float* filter, int64_t depth) {
  constexpr int kWidth = kLanes<float>, kHalf = 2 * kWidth, kTerms = 2 * kRunWords;
  constexpr float kRoom = INT16_MAX / (2 * Product::kRowOffset) - 0.51f * kTerms;  // for rounding
  float heaviest = kMinNorm;
  for (int64_t first = 0; first < depth; first += kHalf) {
    float values[kHalf] = {};
    std::copy(filter + first, filter + std::min(first + kHalf, depth), values);
    const Vector<float> low = load(values), high = load(values + kWidth), zero{};
    float positive[kWidth], negative[kWidth];
    store(positive, maximum(low, zero) + maximum(high, zero));
    store(negative, maximum(-low, zero) + maximum(-high, zero));
    for (int run = 0; run < kWidth; run += kRunWords) {
      for (const float* side : {positive, negative}) {
        const auto two = fold_lanes<false, kRunWords>(load_n<kRunWords>(side + run));
        heaviest = maximum(two[0] + two[1], heaviest);
      }
    }
  }
  return kRoom / heaviest;
}

}  // namespace ordinal_ext::bag_max::OX_ISA
OX_END_TARGET
