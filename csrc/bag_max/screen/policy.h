// Which integer product screens a block, if any. docs/screening.md has the measurements.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>

#include "bag_max/cpu/plan.h"
#include "bag_max/screen/bounds.h"
#include "bag_max/screening.h"

OX_BEGIN_TARGET
namespace ordinal_ext::bag_max::OX_ISA {

// All that screening knows of a product.
struct ScreenKernels {
  int bits, unroll;
  float cost;   // of a response, where a float tile's is 1
  float error;  // the typical bound, as a share of the product of the two norms
  decltype(&quantise_rows<PortableInt16>) quantise_rows;
  decltype(&quantise_filters<PortableInt16>) quantise_filters;
  decltype(&multiply<PortableInt16, kTileVectors>) multiply_panel, multiply_strip;
};

template <class Product>
constexpr ScreenKernels kernels_of(float cost, float error) {
  return {Product::kBits,
          Product::kUnroll,
          cost,
          error,
          quantise_rows<Product>,
          quantise_filters<Product>,
          multiply<Product, kTileVectors>,
          multiply<Product, kStripVectors>};
}

constexpr int kMaxProducts = 2;

// A lone pair reads both its operands from the L2 cache, and fills at most eight lanes.
constexpr float kPairCost = kLanes<float> > kChains ? 7 : 5;

// One thread's. It estimates the cost of each product for a block, and leaves a product aside for a
// while where the data proved that wrong.
class ScreenPolicy {
 public:
  ScreenPolicy(const Problem& problem, const Plan& plan, ScreenProduct product)
      : depth_(problem.depth()),
        top_(problem.top),
        filters_(std::min(problem.filters, plan.range_filters)),
        windows_(double(plan.windows) / problem.groups),
        longest_(plan.longest),
        insists_(product != ScreenProduct::Best) {
    if (kDeep <= depth_ && depth_ <= kMaxScreenDepth && !plan.few_windows) list_products(product);
  }

  const ScreenKernels& kernels(int product) const { return products_[product].kernels; }

  bool ever_screens() const {
    for (int product = 0; product < count_; ++product) {
      if (cost(product, longest_) < kWorthwhile) return true;
    }
    return false;
  }

  // Whether to try `product` on the next block, whose pieces have about `length` windows.
  bool tries(int product, int64_t length) {
    if (product >= count_ || cost(product, length) >= kWorthwhile) return false;
    if (!insists_ && product + 1 < count_ && cost(product + 1, length) < cost(product, length))
      return false;
    Option& option = products_[product];
    if (option.resting == 0) return true;
    --option.resting;
    return false;
  }

  // The share of survivors above which the next product, or else the plain kernel, would be
  // quicker.
  float max_share(int product) const {
    const float next = product + 1 < count_ ? kernels(product + 1).cost + 0.15f : 1.1f;
    return (next - kernels(product).cost) / kPairCost;
  }

  void report(int product, bool paid) {
    Option& option = products_[product];
    option.resting = paid ? 0 : option.failures;
    option.failures = paid ? option.failures / 2 : std::min(2 * option.failures + 1, kMaxRest);
  }

 private:
  static constexpr float kWorthwhile = 0.95f;
  static constexpr int kMaxRest = 31;

  struct Option {
    ScreenKernels kernels;
    int resting = 0, failures = 0;  // in blocks
  };

  void add(const ScreenKernels& kernels) { products_[count_++].kernels = kernels; }

  // The coarser first.
  void list_products(ScreenProduct product);

  // For Gaussian rows, where the plain kernel's is 1.
  float cost(int product, int64_t length) const;

  const int64_t depth_, top_, filters_;
  const double windows_;  // that each filter meets
  const int64_t longest_;
  const bool insists_;  // on the coarser product, as tests do
  std::array<Option, kMaxProducts> products_{};
  int count_ = 0;
};

inline void ScreenPolicy::list_products(ScreenProduct product) {
  constexpr float kError16 = 0.001f, kError8 = 0.015f;
  if (product == ScreenProduct::PortableInt8) add(kernels_of<PortableInt8>(0.25f, kError8));
  if (product == ScreenProduct::PortableInt8 || product == ScreenProduct::Int16)
    add(kernels_of<Int16>(0.5f, kError16));
  if (product != ScreenProduct::Best) return;
  // The portable products are slower than floats.
#if defined(OX_TARGET_AVX512)
  if (has_vnni()) {
    add(kernels_of<VnniInt8>(0.25f, kError8));
    add(kernels_of<VnniInt16>(0.5f, kError16));
  } else {
    // A multiply and an add take the same two ports here, so 16 bits would save nothing.
    add(kernels_of<ShortSumInt8>(0.6f, 2 * kError8));
  }
#elif defined(OX_TARGET_AVX2)
  add(kernels_of<ShortSumInt8>(0.33f, 2 * kError8));
  add(kernels_of<Int16>(0.55f, kError16));
#endif
}

inline float ScreenPolicy::cost(int product, int64_t length) const {
  const ScreenKernels& own = kernels(product);
  const float quantising = own.bits == 8 ? 8 : 6;  // a vector, in responses
  // Windows within twice the bound of the last place survive, and the tail of a Gaussian falls at
  // this rate there. In a long piece the later blocks meet exact thresholds, and do better.
  const float rate = std::sqrt(std::log(1 + float(length) / top_));
  const float survivors = top_ * std::exp(2 * own.error * std::sqrt(float(depth_)) * rate);
  return own.cost + quantising / filters_ + 2 * quantising / windows_ +
         (kPairCost + 256.f / depth_) * survivors / length;
}

}  // namespace ordinal_ext::bag_max::OX_ISA
OX_END_TARGET
