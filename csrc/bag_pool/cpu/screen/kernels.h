// The products of this processor, and their kernels.
#pragma once

#include <tuple>
#include <vector>

#include "bag_pool/cpu/screen/amx.h"
#include "bag_pool/cpu/screen/bounds.h"
#include "bag_pool/cpu/screening.h"

OX_BEGIN_TARGET
namespace ordinal_ext::bag_pool::OX_ISA {

template <class Stored>
using RowQuantiser = decltype(&quantise_rows<PortableInt16, Stored>);
using RowQuantisers =
    std::tuple<RowQuantiser<float>, RowQuantiser<BFloat16>, RowQuantiser<Float16>>;

template <class Product>
constexpr RowQuantisers kRowQuantisers{quantise_rows<Product, float>,
                                       quantise_rows<Product, BFloat16>,
                                       quantise_rows<Product, Float16>};

// All that screening knows of a product.
struct ScreenKernels {
  using Multiply = decltype(&multiply<PortableInt16, 1>);

  int bits;
  int step;     // the rows times the words that `multiply` takes between steps of a lookahead
  float cost;   // of a response, where a float tile's is 1
  float error;  // the typical bound, as a share of the product of the two norms
  RowQuantisers quantise_rows;
  decltype(&quantise_filters<PortableInt16>) quantise_filters;
  Multiply multiply_panel, multiply_strip, multiply_vector;

  Multiply multiply_for(int filters) const {
    return filters > kStrip          ? multiply_panel
           : filters > kLanes<float> ? multiply_strip
                                     : multiply_vector;
  }
};

// `Rounding` is the product whose integers this one takes, so that each way to quantise is
// compiled once.
template <class Product, class Rounding = Product>
ScreenKernels kernels_of(float cost, float error, bool measures_rows = true) {
  ScreenKernels kernels{Product::kBits,
                        kTileRows * Product::kUnroll,
                        cost,
                        error,
                        kRowQuantisers<Rounding>,
                        quantise_filters<Rounding>,
                        multiply<Product, kTileVectors>,
                        multiply<Product, kStripVectors>,
                        multiply<Product, 1>};
  if constexpr (Product::kBits == 8) {
    if (!measures_rows)
      kernels.quantise_rows = kRowQuantisers<Unmeasured<Rounding>>, kernels.error *= 1.35f;
  }
  return kernels;
}

#if defined(OX_TARGET_AVX512) && defined(OX_COMPILES_AMX)
inline ScreenKernels amx_kernels(float cost, float error, bool measures_rows) {
  ScreenKernels kernels = kernels_of<AmxInt8>(cost, error, measures_rows);
  kernels.step = amx::kSide * amx::kSide;
  kernels.multiply_panel = amx::multiply<kTileVectors>;
  kernels.multiply_strip = kernels.multiply_vector = amx::multiply<kStripVectors>;
  return kernels;
}
#endif

// With few filters, quantising the rows outweighs their products. With shallow rows, so does the
// handling of a pair its multiplications.
constexpr int64_t kFewFilters = 48, kShallow = 192;

// The coarser first.
inline std::vector<ScreenKernels> screen_kernels(ScreenProduct product, int64_t filters,
                                                 int64_t depth) {
  const bool measures = filters > kFewFilters || depth >= kShallow;
  constexpr float kError16 = 0.001f, kError8 = 0.015f;
  const ScreenKernels int16 = kernels_of<Int16, PortableInt16>(0.55f, kError16);
  if (product == ScreenProduct::Off) return {};
  if (product == ScreenProduct::Int16) return {int16};
  if (product == ScreenProduct::PortableInt8)
    return {kernels_of<PortableInt8>(0.25f, kError8, measures), int16};
#if defined(OX_TARGET_AVX512)
  const ScreenKernels vnni16 = kernels_of<VnniInt16, PortableInt16>(0.5f, kError16);
#if defined(OX_COMPILES_AMX)
  if (product == ScreenProduct::Best && has_amx())
    return {amx_kernels(0.08f, kError8, measures), vnni16};
#endif
  if (has_vnni()) return {kernels_of<VnniInt8, PortableInt8>(0.25f, kError8, measures), vnni16};
  // A multiply and an add take the same two ports here, so 16 bits would save nothing.
  return {kernels_of<ShortSumInt8>(0.6f, 2 * kError8, measures)};
#elif defined(OX_TARGET_AVX2)
  return {kernels_of<ShortSumInt8>(0.33f, 2 * kError8, measures), int16};
#else
  return {};  // the portable products are slower than floats
#endif
}

}  // namespace ordinal_ext::bag_pool::OX_ISA
OX_END_TARGET
