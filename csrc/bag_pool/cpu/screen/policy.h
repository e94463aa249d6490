// Which integer product screens a block, if any. Costs are for each response, where the
// multiply-adds of a float tile cost 1.
#pragma once

#include <algorithm>
#include <cmath>
#include <vector>

#include "bag_pool/cpu/plan.h"
#include "bag_pool/cpu/screen/kernels.h"

OX_BEGIN_TARGET
namespace ordinal_ext::bag_pool::OX_ISA {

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
        pair_cost_(kPairCost + kPairOverhead / std::max<int64_t>(depth_, 1)),
        insists_(product > ScreenProduct::BestWithoutAmx) {
    if (depth_ < kDeep || depth_ > kMaxScreenDepth || plan.few_windows) return;
    for (const ScreenKernels& kernels : screen_kernels(product, filters_, depth_))
      products_.push_back({kernels});
  }

  int products() const { return products_.size(); }
  const ScreenKernels& kernels(int product) const { return products_[product].kernels; }

  bool ever_screens() const {
    for (int product = 0; product < products(); ++product) {
      if (cost(product, longest_) < kWorthwhile) return true;
    }
    return false;
  }

  // Whether to try `product` on `block`.
  bool tries(int product, const Block& block) {
    const int64_t length = typical_length(block);
    const float own = cost(product, length);
    const bool next_is_cheaper = product + 1 < products() && cost(product + 1, length) < own;
    if (own >= kWorthwhile || (next_is_cheaper && !insists_)) return false;
    Option& option = products_[product];
    if (option.resting == 0) return true;
    --option.resting;
    return false;
  }

  // The share of survivors above which a float tile is quicker than their pairs.
  float dense_share() const { return kPlainCost / pair_cost_; }

  // The share above which the next product, or else the plain kernel, would have been quicker.
  float max_share(int product, const Block& block) const {
    float next = kPlainCost;
    if (product + 1 < products()) next = std::min(next, cost(product + 1, typical_length(block)));
    return (kPatience * next - fixed_cost(product)) / pair_cost_;
  }

  void report(int product, bool paid) {
    Option& option = products_[product];
    option.resting = paid ? 0 : option.failures;
    option.failures = paid ? option.failures / 2 : std::min(2 * option.failures + 1, kMaxRest);
  }

 private:
  static constexpr float kPlainCost = 1.2f, kWorthwhile = 0.95f * kPlainCost;
  static constexpr float kPatience = 1.1f;
  // A lone pair reads its operands from the L2 cache, and fills at most eight lanes.
  static constexpr float kPairCost = kLanes<float> > kChains ? 5.5f : 4;
  static constexpr float kQuantising = 8;
  // These do not grow with the depth, so they count single multiply-adds.
  static constexpr float kPairOverhead = 28 * kLanes<float>, kBounding = 10;
  static constexpr int kMaxRest = 31;

  struct Option {
    ScreenKernels kernels;
    int resting = 0, failures = 0;  // in blocks
  };

  static int64_t typical_length(const Block& block) {
    return block.pieces.size() == 1 ? block.pieces[0].count : block.windows / block.pieces.size();
  }

  // All but the survivors.
  float fixed_cost(int product) const {
    const ScreenKernels& own = kernels(product);
    const int64_t padded = words_in(depth_, own.bits) * 32 / own.bits;
    return (own.cost * padded + kBounding) / depth_ + kQuantising / filters_ +
           2 * kQuantising / windows_;
  }

  // For Gaussian rows. Windows within twice the bound of the last place survive, or within little
  // more than once of an incumbent, and the tail falls at `rate` there.
  float cost(int product, int64_t length) const {
    const ScreenKernels& own = kernels(product);
    const float rate = std::sqrt(std::log(1 + float(length) / top_));
    const float survivors =
        top_ * std::exp((top_ == 1 ? 1.2f : 2) * own.error * std::sqrt(float(depth_)) * rate);
    return fixed_cost(product) + pair_cost_ * survivors / length;
  }

  const int64_t depth_, top_, filters_;
  const double windows_;  // that each filter meets
  const int64_t longest_;
  const float pair_cost_;
  const bool insists_;  // on the coarser product, as tests do
  std::vector<Option> products_;
};

}  // namespace ordinal_ext::bag_pool::OX_ISA
OX_END_TARGET
