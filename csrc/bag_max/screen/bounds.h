// Bounds the responses of a panel of filters to a block of rows, from their integer products.
//
// In units that differ by filter but not by row, and but for a constant of the bag and filter, the
// response that the float kernels would compute lies within
//   product * row.step  +-  (filter.norm * row.error + filter.residual * row.norm).
#pragma once

#include <algorithm>
#include <limits>

#include "bag_max/params.h"
#include "bag_max/screen/quantise.h"

OX_BEGIN_TARGET
namespace ordinal_ext::bag_max::OX_ISA {

// A sum of 8-bit products fits in 32 bits, and a norm's rounding stays far inside kSafety.
constexpr int64_t kMaxScreenDepth = 1 << 15;
constexpr float kSafety = 1.01f;
constexpr float kInfinity = std::numeric_limits<float>::infinity();

// The longest path of roundings in a response, and a few more for centring and for the bounds.
constexpr float relative_rounding(int64_t depth) {
  return 0x1p-24f * (depth / kChains + kChains + 12);
}

struct alignas(16) RowTerms {
  float step, norm, error;
};

struct alignas(kCacheLine) PanelTerms {
  float scale[kScreenPanel], norm[kScreenPanel], residual[kScreenPanel];
  int32_t start[kScreenPanel];  // of the sums
};

// The vector that is taken from each row of a piece. It is zero from the depth on.
struct Centre {
  const float* values;
  float norm;
};

// Fills four rows of `words` and of `terms`. Returns whether they are in range.
template <class Product>
bool quantise_rows(const FourVectors& rows, const Centre& centre, int64_t depth, int32_t* words,
                   RowTerms* terms) {
  const Quantised row = quantise<Product>(rows, centre.values, depth, Product::kRowLimit,
                                          Four{} + kInfinity, Product::kRowOffset, words);
  const Four step = 1 / row.scale, lost = row.residual * step, norm = row.norm + lost;
  Four fields[4] = {step, norm, lost + relative_rounding(depth) * (norm + centre.norm), {}};
  transpose(fields);
  __builtin_memcpy(terms, fields, sizeof fields);
  return row.in_range();
}

// Fills four rows of `words`, and the lanes of `terms` from `lane` on. `origin` is all zeros.
template <class Product>
bool quantise_filters(const FourVectors& filters, const float* origin, int64_t depth,
                      int32_t* words, PanelTerms& terms, int lane) {
  Four max_scales = Four{} + kInfinity;
  if constexpr (Product::kShortSums) {
    for (int f = 0; f < kQuantisedAtOnce; ++f)
      max_scales[f] = max_short_sum_scale<Product>(filters[f], depth);
  }

  const Quantised filter =
      quantise<Product>(filters, origin, depth, Product::kFilterLimit, max_scales, 0, words);
  if (!filter.in_range()) return false;
  store(terms.scale + lane, filter.scale);
  store(terms.norm + lane, kSafety * (filter.scale * filter.norm + filter.residual));
  store(terms.residual + lane, kSafety * filter.residual);
  const int64_t bytes = 4 * words_in(depth, Product::kBits);
  for (int f = 0; f < kQuantisedAtOnce && Product::kRowOffset; ++f) {
    const auto* elements = reinterpret_cast<const signed char*>(words) + f * bytes;
    int32_t sum = 0;
    for (int64_t i = 0; i < bytes; ++i) sum += elements[i];
    terms.start[lane + f] = -Product::kRowOffset * sum;
  }
  return true;
}

// Bounds are taken for this many vectors of a panel's filters at a time.
constexpr int kStripVectors = 2, kStrip = kStripVectors * kLanes<float>;

// For each filter of a strip, the `top` highest lower bounds of different windows, in falling
// order. A window whose upper bound is below the last of them cannot be among the highest.
struct Thresholds {
  Vector<float> places[kMaxTop][kStripVectors];
  int64_t top;

  explicit Thresholds(int64_t top) : top(top) {
    for (int64_t place = 0; place < top; ++place) {
      OX_UNROLL for (int v = 0; v < kStripVectors; ++v) places[place][v] = broadcast(-kInfinity);
    }
  }

  OX_INLINE void enter(const Vector<float> (&lower)[kStripVectors]) {
    Vector<float> falling[kStripVectors];
    OX_UNROLL for (int v = 0; v < kStripVectors; ++v) falling[v] = lower[v];
    for (int64_t place = 0; place < top; ++place) {
      OX_UNROLL for (int v = 0; v < kStripVectors; ++v) {
        const Vector<float> held = places[place][v];
        places[place][v] = maximum(held, falling[v]);
        falling[v] = minimum(held, lower[v]);
      }
    }
  }
};

// A lower bound, in a filter's units, from a `response` that was computed in float. `at_centre` is
// the filter's response to the centre.
OX_INLINE Vector<float> bound_from_response(Vector<float> response, Vector<float> at_centre,
                                            const PanelTerms& filters, int lane, float centre_norm,
                                            int64_t depth) {
  const auto scaled = (response - at_centre) * load(filters.scale + lane);
  const auto lower = minimum(scaled * (1 - 0x1p-21f), scaled * (1 + 0x1p-21f)) -
                     load(filters.norm + lane) * (relative_rounding(depth) * centre_norm);
  return response == response ? lower : broadcast(kInfinity);
}

// Replaces the `products` of `count` rows with the strip of filters at `lane` by the bits of their
// upper bounds, and enters lower bounds in `thresholds`. `products` is [count, kScreenPanel].
inline void bound_responses(int32_t* products, const RowTerms* rows, int64_t count,
                            const PanelTerms& filters, int lane, Thresholds& thresholds) {
  constexpr int kWidth = kLanes<float>;
  Vector<float> norms[kStripVectors], residuals[kStripVectors];
  OX_UNROLL for (int v = 0; v < kStripVectors; ++v) {
    norms[v] = load(filters.norm + lane + v * kWidth);
    residuals[v] = load(filters.residual + lane + v * kWidth);
  }
  // Only the highest of each batch of rows enters. With enough batches, few hold two of the
  // highest.
  const int64_t batch =
      thresholds.top == 1 ? count : std::max<int64_t>(count / (4 * thresholds.top), 1);
  products += lane;
  for (int64_t r = 0; r < count;) {
    Vector<float> lower[kStripVectors];
    OX_UNROLL for (int v = 0; v < kStripVectors; ++v) lower[v] = broadcast(-kInfinity);
    for (const int64_t end = std::min(count, r + batch); r < end; ++r, products += kScreenPanel) {
      const RowTerms row = rows[r];
      OX_UNROLL for (int v = 0; v < kStripVectors; ++v) {
        const auto estimate =
            __builtin_convertvector(load(products + v * kWidth), Vector<float>) * row.step;
        const auto bound = multiply_add(norms[v], broadcast(row.error), residuals[v] * row.norm);
        store(products + v * kWidth, Words(estimate + bound));
        lower[v] = maximum(lower[v], estimate - bound);
      }
    }
    thresholds.enter(lower);
  }
}

// For each filter of a strip, a bit for each of up to 32 rows that is not proven to lose.
OX_INLINE void mark_survivors(const int32_t* uppers, int64_t count, const Thresholds& thresholds,
                              uint32_t* marks) {
  constexpr int kWidth = kLanes<float>;
  Vector<uint32_t> bits[kStripVectors] = {};
  for (int64_t r = count - 1; r >= 0; --r) {
    OX_UNROLL for (int v = 0; v < kStripVectors; ++v) {
      const auto upper = Vector<float>(load(uppers + r * kScreenPanel + v * kWidth));
      bits[v] += bits[v] - Vector<uint32_t>(upper >= thresholds.places[thresholds.top - 1][v]);
    }
  }
  OX_UNROLL for (int v = 0; v < kStripVectors; ++v) store(marks + v * kWidth, bits[v]);
}

}  // namespace ordinal_ext::bag_max::OX_ISA
OX_END_TARGET
