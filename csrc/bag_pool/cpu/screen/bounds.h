// Bounds the responses of a panel of filters to a block of rows, from their integer products.
//
// In units that differ by filter but not by row, and but for a constant of the bag and filter, the
// response that the float kernels would compute lies within
//   product * row.step  +-  (filter.norm * row.error + filter.residual * row.norm).
#pragma once

#include <algorithm>
#include <limits>

#include "bag_pool/cpu/screen/quantise.h"
#include "bag_pool/params.h"

OX_BEGIN_TARGET
namespace ordinal_ext::bag_pool::OX_ISA {

// A sum of 8-bit products fits in 32 bits, and a norm's rounding stays far inside kSafety.
constexpr int64_t kMaxScreenDepth = 1 << 15;
constexpr float kSafety = 1.01f;
constexpr float kInfinity = std::numeric_limits<float>::infinity();

// The longest path of roundings in a response, and a few more for centring and for the bounds.
constexpr float relative_rounding(int64_t depth) {
  return 0x1p-24f * (depth / kChains + kChains + 12);
}

// An array of each, by row.
struct RowTerms {
  float *step, *norm, *error;

  RowTerms from(int64_t row) const { return {step + row, norm + row, error + row}; }
};

struct alignas(kCacheLine) PanelTerms {
  float scale[kScreenPanel], norm[kScreenPanel], residual[kScreenPanel];
  int32_t start[kScreenPanel];  // of the sums
};

// The vector that is taken from each row of a segment.
struct Centre {
  const float* values;  // null for the origin
  float norm;
};

inline int32_t sum_of_bytes(const int32_t* words, int64_t count) {
  Words sums{};
  for (int64_t i = 0; i < count; i += kLanes<float>) {
    OX_UNROLL for (int part = 0; part < 4; ++part) sums += signed_part<8>(load(words + i), part);
  }
  int32_t total = 0;
  for (int lane = 0; lane < kLanes<float>; ++lane) total += sums[lane];
  return total;
}

// `words` and `terms` need room for a whole batch. Returns whether the rows are in range.
template <class Product, class Stored>
bool quantise_rows(const Batch<Stored>& rows, Centre centre, int32_t* words, RowTerms terms,
                   Lookahead& lookahead) {
  const auto around = [&](auto middle) OX_INLINE_LAMBDA {
    Lookahead ahead = lookahead;  // no store of the kernel can alias a copy
    const Scaling row = measure<Product>(rows, middle, Product::kRowLimit, ahead);
    if (!row.in_range()) return false;
    const Floats residual =
        round_to_words<Product::kBits, Product::kRowOffset, Product::kMeasuresRows>(
            rows, middle, row.scale, words, ahead);
    const Floats step = 1 / row.scale, lost = residual * step, norm = row.norm + lost;
    store(terms.step, step);
    store(terms.norm, norm);
    store(terms.error, lost + relative_rounding(rows.depth) * (norm + centre.norm));
    lookahead = ahead;
    return true;
  };
  return centre.values ? around(centre.values) : around(Origin{});
}

// Likewise, for the lanes of `terms` from `lane` on.
template <class Product>
bool quantise_filters(const Batch<float>& filters, int32_t* words, PanelTerms& terms, int lane,
                      Lookahead ahead) {
  Scaling filter = measure<Product>(filters, Origin{}, Product::kFilterLimit, ahead);
  if (!filter.in_range()) return false;
  if constexpr (Product::kShortSums)
    filter.scale = minimum(filter.scale, max_short_sum_scales<Product>(filters));
  const Floats residual =
      round_to_words<Product::kBits, 0, true>(filters, Origin{}, filter.scale, words, ahead);
  store(terms.scale + lane, filter.scale);
  store(terms.norm + lane, kSafety * (filter.scale * filter.norm + residual));
  store(terms.residual + lane, kSafety * residual);
  const int64_t width = words_in(filters.depth, Product::kBits);
  for (int f = 0; f < std::min<int64_t>(filters.count, kBatchSize) && Product::kRowOffset; ++f)
    terms.start[lane + f] = -Product::kRowOffset * sum_of_bytes(words + f * width, width);
  return true;
}

// Bounds are taken for this many vectors of a panel's filters at a time.
constexpr int kStripVectors = 2, kStrip = kStripVectors * kLanes<float>;

// A bound for each filter of a strip.
struct StripBounds {
  Floats vectors[kStripVectors];

  OX_INLINE static StripBounds lowest() { return {{broadcast(-kInfinity), broadcast(-kInfinity)}}; }
};

// For each filter of a strip, the `top` highest lower bounds of different windows, in falling
// order. A window whose upper bound is below the last of them cannot be among the highest.
struct Thresholds {
  StripBounds places[kMaxTop];
  int64_t top;

  explicit Thresholds(int64_t top) : top(top) {
    for (int64_t place = 0; place < top; ++place) places[place] = StripBounds::lowest();
  }

  // Only the highest of each batch of rows enters. With enough batches, few hold two of the highest
  // of all.
  static int64_t batch_size(int64_t rows, int64_t top) {
    return top == 1 ? rows : std::max<int64_t>(rows / (4 * top), 1);
  }

  const StripBounds& last() const { return places[top - 1]; }

  OX_INLINE void enter(const StripBounds lower) {
    StripBounds falling = lower;
    for (int64_t place = 0; place < top; ++place) {
      OX_UNROLL for (int v = 0; v < kStripVectors; ++v) {
        const Floats held = places[place].vectors[v];
        places[place].vectors[v] = maximum(held, falling.vectors[v]);
        falling.vectors[v] = minimum(held, lower.vectors[v]);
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

// The integer products of a block's rows with a strip of filters, which turn into upper bounds.
class StripProducts {
 public:
  // `products` is [rows, kScreenPanel], and the strip is at `lane` of the panel.
  StripProducts(int32_t* products, RowTerms rows, const PanelTerms& filters, int lane)
      : products_(products + lane), rows_(rows) {
    OX_UNROLL for (int v = 0; v < kStripVectors; ++v) {
      norms_[v] = load(filters.norm + lane + v * kWidth);
      residuals_[v] = load(filters.residual + lane + v * kWidth);
    }
  }

  // Bounds rows `begin .. end`, and returns their highest lower bounds. With `kFindsBest`, it also
  // writes whose those are, counted from `begin`.
  template <bool kFindsBest = false>
  OX_INLINE StripBounds bound(int64_t begin, int64_t end, int32_t* best = nullptr) const {
    const StripProducts own = *this;  // no store can alias a copy
    StripBounds highest = StripBounds::lowest();
    Words rows[kStripVectors] = {}, row{};
    for (int64_t r = begin; r < end; ++r, row += 1) {
      const float step = own.rows_.step[r], norm = own.rows_.norm[r], error = own.rows_.error[r];
      OX_UNROLL for (int v = 0; v < kStripVectors; ++v) {
        int32_t* product = own.products_ + r * kScreenPanel + v * kWidth;
        const Floats estimate = __builtin_convertvector(load(product), Floats) * step;
        const Floats margin =
            multiply_add(own.norms_[v], broadcast(error), own.residuals_[v] * norm);
        store(product, Words(estimate + margin));
        const Floats raised = maximum(highest.vectors[v], estimate - margin);
        if constexpr (kFindsBest) rows[v] = raised > highest.vectors[v] ? row : rows[v];
        highest.vectors[v] = raised;
      }
    }
    OX_UNROLL for (int v = 0; v < kStripVectors && kFindsBest; ++v)
        store(best + v * kWidth, rows[v]);
    return highest;
  }

  // Bounds those rows, and enters them among the thresholds.
  void bound(int64_t begin, int64_t end, Thresholds& thresholds) const {
    const int64_t batch = Thresholds::batch_size(end - begin, thresholds.top);
    for (; begin < end; begin += batch)
      thresholds.enter(bound(begin, std::min(end, begin + batch)));
  }

  // Keeps a bounded response from being marked.
  void strike_out(int64_t row, int filter) const {
    __builtin_memcpy(products_ + row * kScreenPanel + filter, &kNone, sizeof kNone);
  }

  // For each filter, a bit for each of up to 32 bounded rows that is not proven to lose.
  OX_INLINE void mark_survivors(int64_t begin, int64_t end, const StripBounds& threshold,
                                uint32_t* marks) const {
    Vector<uint32_t> bits[kStripVectors] = {}, bit = Vector<uint32_t>{} + 1;
    for (int64_t r = begin; r < end; ++r, bit += bit) {
      OX_UNROLL for (int v = 0; v < kStripVectors; ++v) {
        const auto upper = Floats(load(products_ + r * kScreenPanel + v * kWidth));
        bits[v] = upper >= threshold.vectors[v] ? bits[v] | bit : bits[v];
      }
    }
    OX_UNROLL for (int v = 0; v < kStripVectors; ++v) store(marks + v * kWidth, bits[v]);
  }

 private:
  static constexpr int kWidth = kLanes<float>;
  static constexpr float kNone = -kInfinity;

  int32_t* products_;
  RowTerms rows_;
  Floats norms_[kStripVectors], residuals_[kStripVectors];
};

}  // namespace ordinal_ext::bag_pool::OX_ISA
OX_END_TARGET
