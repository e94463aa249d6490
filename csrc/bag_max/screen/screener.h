// Screening: bound every response in integers, and compute in float only those that could win.
#pragma once

#include <algorithm>
#include <vector>

#include "bag_max/cpu/plan.h"
#include "bag_max/cpu/pooler.h"
#include "bag_max/screen/bounds.h"
#include "bag_max/screen/policy.h"
#include "bag_max/screening.h"

OX_BEGIN_TARGET
namespace ordinal_ext::bag_max::OX_ISA {

// A pooler's filters in integers. A panel is quantised when it is first needed.
class QuantisedFilters {
 public:
  void forget() { states_.clear(); }

  // For the panel that starts at filter `first`; null if a filter is out of range.
  const PanelTerms* terms(const ScreenKernels& kernels, const Pooler<float>& pooler, int64_t depth,
                          int64_t first) {
    if (states_.empty()) {
      const int64_t panels = ceil_div(pooler.filter_count(), kScreenPanel);
      width_ = words_in(depth, kernels.bits);
      states_.assign(panels, State::Missing);
      terms_.reserve(panels);
      words_.reserve((panels + 1) * kScreenPanel * width_);
      origin_.resize(width_ * 32 / kernels.bits);
    }
    State& state = states_[first / kScreenPanel];
    if (state == State::Missing)
      state = quantise(kernels, pooler, depth, first) ? State::Ready : State::OutOfRange;
    return state == State::Ready ? &terms_[first / kScreenPanel] : nullptr;
  }

  // Call `terms` first.
  int32_t* words(int64_t first) const { return &words_[(first + kScreenPanel) * width_]; }

 private:
  enum class State { Missing, Ready, OutOfRange };

  bool quantise(const ScreenKernels& kernels, const Pooler<float>& pooler, int64_t depth,
                int64_t first) {
    const int64_t count = std::min<int64_t>(kScreenPanel, pooler.filter_count() - first);
    PanelTerms& terms = terms_[first / kScreenPanel] = {};
    for (int lane = 0; lane < count; lane += kQuantisedAtOnce) {
      FourVectors filters;
      for (int f = 0; f < kQuantisedAtOnce; ++f)
        filters[f] = pooler.filters()[first + std::min<int64_t>(lane + f, count - 1)];
      if (!kernels.quantise_filters(filters, origin_.data(), depth, &words_[lane * width_], terms,
                                    lane))
        return false;
    }
    std::fill_n(words(first), count < kScreenPanel ? kScreenPanel * width_ : 0, 0);
    interleave<1>(words_.data(), count, width_, words(first));
    return true;
  }

  int64_t width_ = 0;
  std::vector<State> states_;
  Buffer<PanelTerms> terms_;
  Buffer<int32_t> words_;  // scratch space for one panel, and then the panels
  std::vector<float> origin_;
};

// One thread's scratch space.
class Screener {
 public:
  Screener(const Problem& problem, const Plan& plan, const ScreenPolicy& policy,
           Pooler<float>& pooler, const Maxima<float>& maxima)
      : depth_(problem.depth()),
        policy_(policy),
        pooler_(pooler),
        maxima_(maxima),
        centre_(4 * words_in(depth_, 8)),
        at_centre_(plan.range_filters),
        words_((plan.block_windows + kQuantisedAtOnce) * words_in(depth_, 16)),
        terms_(plan.block_windows + kQuantisedAtOnce),
        products_(plan.block_windows * kScreenPanel),
        marks_(plan.block_windows * kScreenPanel + 1),
        pairs_(plan.block_windows * kScreenPanel + kPairsAtOnce) {}

  void forget_filters() {
    for (QuantisedFilters& filters : filters_) filters.forget();
  }

  // Pools a block with the pooler's filters, for as long as screening pays. Returns how many
  // filters are then done.
  int64_t pool(const Block& block, const Window<float>* windows, Lookahead& ahead) {
    if (block.skipped == 0) centre_age_ = kCentreLife;
    const int64_t length =
        block.pieces.size() == 1 ? block.pieces[0].count : block.windows / block.pieces.size();
    int64_t done = 0;
    for (int product = 0; product < kMaxProducts && done < pooler_.filter_count(); ++product) {
      if (!policy_.tries(product, length)) continue;
      if (!quantise_block(policy_.kernels(product), block, windows)) break;
      done = pool_panels(product, block, windows, done, ahead);
    }
    return done;
  }

  ScreenCounts counts;

 private:
  static constexpr int64_t kCentreRows = 8;
  static constexpr int64_t kCentreLife = 16;  // in blocks of a long piece

  // The survivors of one filter among 32 windows.
  struct Marks {
    Pair first;
    uint32_t windows;  // a bit for each
  };

  // Subtracting one vector from every window changes no winner. The mean of a few makes what is
  // left, and so the error, small when the windows are alike.
  void find_centre(const Window<float>* windows, int64_t count) {
    const float* samples[kCentreRows];
    for (int64_t s = 0; s < kCentreRows; ++s) samples[s] = windows[s * count / kCentreRows].values;
    const auto average = [&](int64_t i) __attribute__((always_inline)) {
      Vector<float> sum{};
      OX_UNROLL for (int s = 0; s < kCentreRows; ++s) sum += load(samples[s] + i);
      store(&centre_[i], sum * (1.f / kCentreRows));
    };
    for (int64_t i = 0; i < depth_; i += kLanes<float>)
      average(std::min(i, depth_ - kLanes<float>));
    Vector<float> squares{};
    for (int64_t i = 0; i < depth_; i += kLanes<float>)
      squares = multiply_add(load(&centre_[i]), load(&centre_[i]), squares);
    centre_norm_ = __builtin_sqrtf(sum_of_lanes(squares));
    centre_age_ = 0;
    knows_at_centre_ = false;
  }

  // Returns whether all rows are in range.
  bool quantise_block(const ScreenKernels& kernels, const Block& block,
                      const Window<float>* windows) {
    const int64_t width = words_in(depth_, kernels.bits);
    int64_t first = 0;
    for (const Piece& piece : block.pieces) {
      const int64_t count = block.windows_of(piece), end = first + count;
      if (block.skipped == 0 || ++centre_age_ >= kCentreLife) find_centre(windows + first, count);
      bool in_range = centre_norm_ <= kMaxNorm;
      for (int64_t r = first; r < end && in_range; r += kQuantisedAtOnce) {
        FourVectors rows;
        for (int i = 0; i < kQuantisedAtOnce; ++i)
          rows[i] = windows[std::min(r + i, end - 1)].values;
        in_range = kernels.quantise_rows(rows, {centre_.data(), centre_norm_}, depth_,
                                         &words_[r * width], &terms_[r]);
      }
      if (!in_range) {
        centre_age_ = kCentreLife;
        return false;
      }
      first = end;
    }
    std::fill(&words_[first * width], &words_[round_up(first, kTileRows) * width], 0);
    if (block.skipped > 0 && !std::exchange(knows_at_centre_, true))
      pooler_.respond(centre_.data(), at_centre_.data());
    return true;
  }

  // Goes on from filter `first` until too many panels prune too little, and returns where.
  int64_t pool_panels(int product, const Block& block, const Window<float>* windows, int64_t first,
                      Lookahead& ahead) {
    const ScreenKernels& kernels = policy_.kernels(product);
    const int64_t end = pooler_.filter_count(), width = words_in(depth_, kernels.bits);
    ahead.spread_over(ceil_div(end - first, kScreenPanel) * ceil_div(block.windows, kTileRows) *
                      width / kernels.unroll);
    // The first blocks of a long piece meet the lowest thresholds, and are repaid by the later.
    const bool early = !block.ends_pieces() && block.skipped < block.pieces[0].count / 8;
    int64_t surplus = 0;  // panels that pruned well, less those that did not
    for (; first < end && surplus > -2; first += kScreenPanel) {
      const int64_t filters = std::min<int64_t>(kScreenPanel, end - first);
      const int64_t responses = block.windows * filters;
      int64_t survivors = responses;
      if (const PanelTerms* terms = filters_[product].terms(kernels, pooler_, depth_, first)) {
        (filters <= kStrip ? kernels.multiply_strip : kernels.multiply_panel)(
            words_.data(), block.windows, width, filters_[product].words(first), terms->start,
            products_.data(), ahead);
        survivors = find_survivors(block, windows, *terms, first, filters);
        counts.screened += responses;
        counts.recomputed += survivors * kPairCost < responses ? survivors : responses;
      }
      if (survivors * kPairCost < responses) {
        list_pairs(survivors);
        pooler_.pool_pairs(windows, pairs_.data(), survivors);
      } else {
        Lookahead nothing;
        pooler_.pool(windows, block.windows, first, first + filters, nothing);
      }
      const float max_share = early ? 1 / kPairCost : policy_.max_share(product);
      surplus = std::min<int64_t>(surplus + (survivors <= max_share * responses ? 1 : -1), 8);
    }
    policy_.report(product, surplus >= 0);
    return std::min(first, end);
  }

  // Fills `marks_` from the products of a panel, and returns how many pairs they hold. Which
  // survive is unpredictable, so nothing branches on it.
  int64_t find_survivors(const Block& block, const Window<float>* windows, const PanelTerms& terms,
                         int64_t first, int64_t filters) {
    Marks* listed = marks_.data();
    int64_t survivors = 0;
    for (int lane = 0; lane < filters; lane += kStrip) {
      const int strip = std::min<int64_t>(kStrip, filters - lane);
      int32_t row = 0;
      for (const Piece& piece : block.pieces) {
        const int32_t count = block.windows_of(piece), end = row + count;
        Thresholds thresholds(maxima_.top);
        if (block.skipped > 0) start_from_maxima(windows[0].slot, terms, first, lane, thresholds);
        bound_responses(&products_[row * kScreenPanel], &terms_[row], count, terms, lane,
                        thresholds);
        for (; row < end; row = std::min(row + 32, end)) {
          uint32_t marks[kStrip];
          mark_survivors(&products_[row * kScreenPanel], std::min(32, end - row), lane, thresholds,
                         marks);
          for (int f = 0; f < strip; ++f) {
            *listed = {{row, int32_t(first + lane + f)}, marks[f]};
            listed += marks[f] != 0;
            survivors += __builtin_popcount(marks[f]);
          }
        }
      }
    }
    return survivors;
  }

  // What earlier blocks of a long piece found is exact, and so halves the margin.
  void start_from_maxima(int32_t slot, const PanelTerms& terms, int64_t first, int strip_lane,
                         Thresholds& thresholds) const {
    for (int v = 0; v < kStripVectors; ++v) {
      const int lane = strip_lane + v * kLanes<float>;
      const float* highest = maxima_.values(slot, first + lane);
      for (int64_t place = 0; place < thresholds.top; ++place) {
        thresholds.places[place][v] =
            bound_from_response(load(highest + place * kLanes<float>),
                                load(&at_centre_[first + lane]), terms, lane, centre_norm_, depth_);
      }
    }
  }

  // Each filter's pairs come in order of their window.
  void list_pairs(int64_t count) const {
    const Marks* marks = marks_.data();
    uint32_t unlisted = ~0u;
    for (Pair *pair = pairs_.data(), *end = pair + count; pair < end; ++pair) {
      const uint32_t windows = marks->windows & unlisted, rest = windows & (windows - 1);
      *pair = {marks->first.window + __builtin_ctz(windows), marks->first.filter};
      unlisted = rest | -uint32_t{rest == 0};
      marks += rest == 0;
    }
  }

  const int64_t depth_;
  ScreenPolicy policy_;
  Pooler<float>& pooler_;
  const Maxima<float>& maxima_;
  QuantisedFilters filters_[kMaxProducts];

  std::vector<float> centre_, at_centre_;  // the second has each filter's response to the first
  float centre_norm_ = 0;
  int64_t centre_age_ = 0;
  bool knows_at_centre_ = false;

  Buffer<int32_t> words_;
  Buffer<RowTerms> terms_;
  Buffer<int32_t> products_;
  Buffer<Marks> marks_;
  Buffer<Pair> pairs_;
};

}  // namespace ordinal_ext::bag_max::OX_ISA
OX_END_TARGET
