// Which integer product screens a block, if any. Costs are for each response, where the
// multiply-adds of a float tile cost 1.
#pragma once

#include <algorithm>
#include <cmath>
#include <vector>

#include "bag_pool/cpu/blocks.h"
#include "bag_pool/cpu/screen/kernels.h"

OX_BEGIN_TARGET
namespace ordinal_ext::bag_pool::OX_ISA {

// One thread's. It estimates the cost of each product for a block, and leaves a product aside for a
// while where the data proved that wrong.
class ScreenPolicy {
 public:
  // `filters` is the most that are held at once.
  ScreenPolicy(const Blocking& blocking, int64_t filters, ScreenProduct product)
      : depth_(blocking.work.depth),
        top_(blocking.work.top),
        block_windows_(blocking.windows),
        filters_(filters),
        windows_(blocking.work.windows),
        longest_(blocking.work.longest),
        pair_cost_(kPairCost + kPairOverhead / std::max<int64_t>(depth_, 1)),
        insists_(product > ScreenProduct::BestWithoutAmx) {
    if (depth_ < kDeep || depth_ > kMaxScreenDepth || blocking.work.has_few_windows()) return;
    for (const ScreenKernels& kernels : screen_kernels(product, filters_, depth_))
      products_.push_back({kernels});
  }

  void take_filters(int64_t count) { filters_ = count; }

  int products() const { return products_.size(); }
  const ScreenKernels& kernels(int product) const { return products_[product].kernels; }

  bool ever_screens() const {
    for (int product = 0; product < products(); ++product) {
      if (pays(cost(product, longest_), longest_)) return true;
    }
    return false;
  }

  // Whether to try `product` on `block`.
  bool tries(int product, const Block& block) {
    const int64_t length = typical_length(block);
    const float own = cost(product, length);
    const bool next_is_cheaper = product + 1 < products() && cost(product + 1, length) < own;
    if (!pays(own, length) || (next_is_cheaper && !insists_)) return false;
    Option& option = products_[product];
    if (option.resting == 0) return true;
    --option.resting;
    return false;
  }

  // The share of survivors above which a float tile is quicker than their pairs.
  float dense_share() const { return kPlainCost / pair_cost_; }

  // The share above which the next product, or else the plain kernel, would have been quicker.
  float max_share(int product, const Block& block) const {
    const int64_t length = typical_length(block);
    float next = plain_cost(length);
    if (product + 1 < products()) next = std::min(next, cost(product + 1, length));
    return (kPatience * next - fixed_cost(product) - threshold_cost(length)) / survivor_cost();
  }

  // Whether a block's own lower bounds are worth sorting among the exact winners so far. After the
  // first blocks, they raise the last of many places too little.
  bool sorts_bounds(const Block& block) const {
    return top_ < kManyPlaces || block.skipped < kSortedBlocks * block.windows;
  }

  void report(int product, bool paid) {
    Option& option = products_[product];
    option.resting = paid ? 0 : option.failures;
    option.failures = paid ? option.failures / 2 : std::min(2 * option.failures + 1, kMaxRest);
  }

 private:
  static constexpr float kPlainCost = 1.2f;
  static constexpr float kPatience = 1.1f;
  // A lone pair reads its operands from the L2 cache, and fills at most eight lanes.
  static constexpr float kPairCost = kLanes<float> > kChains ? 5.5f : 4;
  static constexpr float kQuantising = 8;
  // These do not grow with the depth, so they count single multiply-adds.
  static constexpr float kPairOverhead = 28 * kLanes<float>, kBounding = 10;
  static constexpr float kPassingAPlace = 3;
  static constexpr int64_t kManyPlaces = 16, kSortedBlocks = 2;
  static constexpr int kMaxRest = 31;

  struct Option {
    ScreenKernels kernels;
    int resting = 0, failures = 0;  // in blocks
  };

  static int64_t typical_length(const Block& block) {
    return block.segments.size() == 1 ? block.segments[0].count
                                      : block.windows / block.segments.size();
  }

  bool pays(float cost, int64_t length) const { return cost < 0.95f * plain_cost(length); }

  // Of passing down all places.
  float insertion_cost() const { return top_ == 1 ? 0 : kPassingAPlace * top_ / depth_; }
  // Lanes wait for the filter that has the most survivors.
  float survivor_cost() const { return pair_cost_ + 1.5f * insertion_cost(); }

  // Responses are inserted a few vectors at a time, until it is rare for any of those to win.
  float plain_cost(int64_t length) const {
    if (top_ == 1) return kPlainCost;
    const float early = std::min(1.f, float(kInsertedAtOnce * kLanes<float> * top_) / length);
    return kPlainCost + insertion_cost() * early * (1 - std::log(early));
  }

  float threshold_cost(int64_t length) const {
    const int64_t windows = std::min(length, block_windows_);
    const int64_t sorted = top_ < kManyPlaces ? length : std::min(length, kSortedBlocks * windows);
    return insertion_cost() * sorted / (length * Thresholds::batch_size(windows, top_));
  }

  // The product, and what goes with it.
  float fixed_cost(int product) const {
    const ScreenKernels& own = kernels(product);
    const int64_t padded = words_in(depth_, own.bits) * 32 / own.bits;
    // A float tile pays for whole vectors too, but for a few filters it computes lone pairs.
    const float lanes = round_up(filters_, kLanes<float>);
    const float plain = filters_ > kLanes<float> / 2 ? lanes : filters_;
    return ((own.cost * padded + kBounding) / depth_ * lanes + kQuantising) / plain +
           2 * kQuantising / windows_;
  }

  // For Gaussian rows. Windows survive within twice the bound of a lower bound, or within little
  // more than once of an exact response, and the tail falls at `rate` there.
  float cost(int product, int64_t length) const {
    const float rate = std::sqrt(std::log(1 + float(length) / top_));
    const float margin = kernels(product).error * std::sqrt(float(depth_)) * rate;
    const float near_exact = std::exp(1.2f * margin);
    if (top_ == 1) return fixed_cost(product) + pair_cost_ * near_exact / length;
    // The n-th block displaces one winner in n.
    const float later = std::log((ceil_div(length, block_windows_) + 0.5f) / 1.5f);
    const float survivors = top_ * (std::exp(2 * margin) + later * near_exact);
    return fixed_cost(product) + threshold_cost(length) + survivor_cost() * survivors / length;
  }

  const int64_t depth_, top_, block_windows_;
  int64_t filters_;
  const double windows_;  // that each filter meets
  const int64_t longest_;
  const float pair_cost_;
  const bool insists_;  // on the coarser product, as tests do
  std::vector<Option> products_;
};

}  // namespace ordinal_ext::bag_pool::OX_ISA
OX_END_TARGET
