// A pooler's filters in integers. A panel is quantised when it is first needed.
#pragma once

#include <algorithm>
#include <vector>

#include "bag_pool/cpu/pooler.h"
#include "bag_pool/cpu/screen/kernels.h"

OX_BEGIN_TARGET
namespace ordinal_ext::bag_pool::OX_ISA {

class QuantisedFilters {
 public:
  QuantisedFilters(const ScreenKernels& kernels, const Pooler<float>& pooler, int64_t depth)
      : kernels_(kernels), pooler_(pooler), depth_(depth), width_(words_in(depth, kernels.bits)) {}

  // Call it whenever the pooler takes other filters.
  void forget() { states_.assign(ceil_div(pooler_.filter_count(), kScreenPanel), State::Missing); }

  // For the panel that starts at filter `first`; null if a filter is out of range.
  const PanelTerms* terms(int64_t first) {
    State& state = states_[first / kScreenPanel];
    if (state == State::Missing) state = quantise(first) ? State::Ready : State::OutOfRange;
    return state == State::Ready ? &terms_[first / kScreenPanel] : nullptr;
  }

  // Call `terms` first.
  int32_t* words(int64_t first) const { return &words_[(first + kScreenPanel) * width_]; }

 private:
  enum class State { Missing, Ready, OutOfRange };

  bool quantise(int64_t first) {
    const int64_t count = std::min<int64_t>(kScreenPanel, pooler_.filter_count() - first);
    PanelTerms& terms = terms_.reserve(states_.size())[first / kScreenPanel] = {};
    int32_t* scratch = words_.reserve((states_.size() + 1) * kScreenPanel * width_);
    Window<float> filters[kScreenPanel];
    for (int f = 0; f < count; ++f) filters[f].values = pooler_.filters()[first + f];
    for (int lane = 0; lane < count; lane += kBatchSize) {
      const Lookahead ahead(filters[lane].values, kBatchSize * depth_ * sizeof(float),
                            quantising_steps(kBatchSize, width_));
      if (!kernels_.quantise_filters({filters + lane, count - lane, depth_},
                                     scratch + lane * width_, terms, lane, ahead))
        return false;
    }
    if (count < kScreenPanel) std::fill_n(words(first), kScreenPanel * width_, 0);
    interleave<1>(scratch, count, width_, words(first));
    return true;
  }

  const ScreenKernels kernels_;
  const Pooler<float>& pooler_;
  const int64_t depth_, width_;
  std::vector<State> states_;
  Buffer<PanelTerms> terms_;
  Buffer<int32_t> words_;  // scratch space for one panel, and then the panels
};

}  // namespace ordinal_ext::bag_pool::OX_ISA
OX_END_TARGET
