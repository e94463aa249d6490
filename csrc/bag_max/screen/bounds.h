// Bounds the responses of a panel of filters to a block of rows, from their integer products.
//
// In units that differ by filter but not by row, and but for a constant of the bag and filter, the
// response that the float kernels would compute lies within
//   product * row.step  +-  (filter.norm * row.error + filter.residual * row.norm).
#pragma once

#include <array>

#include "bag_max/cpu/response.h"
#include "bag_max/screen/quantise.h"

OX_BEGIN_TARGET
namespace ordinal_ext::bag_max::OX_ISA {

constexpr int kScreenPanel = kPanelFilters<float>;

// A sum of 8-bit products fits in 32 bits, and a norm's rounding stays far inside kSafety.
constexpr int64_t kMaxScreenDepth = 1 << 15;
constexpr float kSafety = 1.01f;

struct RowTerms {
  float step, norm, error;

  RowTerms(const Quantised& row, float centre_norm, int64_t depth) : step(1 / row.scale) {
    // The longest path of roundings in a response, and a few more for centring and for the bounds.
    const float roundings = 0x1p-24f * (depth / kChains + kChains + 12);
    norm = row.norm + row.residual * step;
    error = row.residual * step + roundings * (norm + centre_norm);
  }
};

struct alignas(kCacheLine) PanelTerms {
  float norm[kScreenPanel], residual[kScreenPanel];
  int32_t start[kScreenPanel];  // of the sums
  bool in_range;

  void set(int lane, const Quantised& filter) {
    const float scaled_norm = filter.scale * filter.norm;
    norm[lane] = kSafety * (scaled_norm + filter.residual);
    residual[lane] = kSafety * filter.residual;
  }
};

struct Block {
  const int32_t* words;  // [rows, width]
  const RowTerms* terms;
  int64_t rows;  // whole tiles
  int64_t width;
};

// Writes each upper bound to `uppers`, [rows, kScreenPanel], and raises each filter's `thresholds`
// to its highest lower bound. `panel` is [width, kScreenPanel].
template <class Product>
void bound_responses(const Block& block, const int32_t* panel, const PanelTerms& filters,
                     float* thresholds, float* uppers, Lookahead& lookahead) {
  constexpr int kWidth = kLanes<float>;
  const int64_t width = block.width;
  Lookahead ahead = lookahead;  // in registers
  for (int64_t tile = 0; tile < block.rows; tile += kTileRows) {
    const int32_t* rows = block.words + tile * width;
    Words sums[kTileRows][kTileVectors];
    OX_UNROLL for (int r = 0; r < kTileRows; ++r) {
      OX_UNROLL for (int v = 0; v < kTileVectors; ++v) sums[r][v] =
          load(filters.start + v * kWidth);
    }
    for (int64_t group = 0; group < width; group += kWidth) {
      ahead.step();
      OX_UNROLL for (int step = 0; step < kWidth; ++step) {
        const int64_t k = group + step;
        Words weights[kTileVectors];
        OX_UNROLL for (int v = 0; v < kTileVectors; ++v) weights[v] =
            load(panel + k * kScreenPanel + v * kWidth);
        OX_UNROLL for (int r = 0; r < kTileRows; ++r) {
          const Words values = broadcast(rows[r * width + k]);
          OX_UNROLL for (int v = 0; v < kTileVectors; ++v) sums[r][v] =
              Product::accumulate(sums[r][v], values, weights[v]);
        }
      }
    }
    OX_UNROLL for (int v = 0; v < kTileVectors; ++v) {
      auto threshold = load(thresholds + v * kWidth);
      OX_UNROLL for (int r = 0; r < kTileRows; ++r) {
        const RowTerms& row = block.terms[tile + r];
        const auto estimate = __builtin_convertvector(sums[r][v], Vector<float>) * row.step;
        const auto bound = multiply_add(load(filters.norm + v * kWidth), broadcast(row.error),
                                        load(filters.residual + v * kWidth) * row.norm);
        store(uppers + (tile + r) * kScreenPanel + v * kWidth, estimate + bound);
        threshold = maximum(threshold, estimate - bound);
      }
      store(thresholds + v * kWidth, threshold);
    }
  }
  lookahead = ahead;
}

// All that screening knows of a product.
struct ScreenKernels {
  int bits, row_offset;
  decltype(&quantise<PortableInt16>) to_words;
  decltype(&bound_responses<PortableInt16>) bound;
};

// The coarser first. Those that are not needed are null.
using ScreenProducts = std::array<const ScreenKernels*, 2>;

template <class Product>
constexpr ScreenKernels kScreenKernels = {Product::kBits, Product::kRowOffset, quantise<Product>,
                                          bound_responses<Product>};

}  // namespace ordinal_ext::bag_max::OX_ISA
OX_END_TARGET
