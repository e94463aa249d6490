// Screening: bound every response in integers, and pool in float only the windows that could win.
#pragma once

#include <algorithm>
#include <limits>
#include <numeric>
#include <vector>

#include "bag_max/cpu/plan.h"
#include "bag_max/cpu/pooler.h"
#include "bag_max/screen/bounds.h"
#include "bag_max/screening.h"
#include "common/interrupt.h"

OX_BEGIN_TARGET
namespace ordinal_ext::bag_max::OX_ISA {

// The filters in integers, shared by all threads. A panel is quantised when it is first needed.
class Screen {
 public:
  // Each row is quantised and each survivor computed twice, which only enough filters and windows
  // pay for. Eight bits leave more survivors, the more the deeper. docs/screening.md has the
  // measurements.
  static bool pays(const Problem& problem, const ScreenKernels& kernels, int64_t windows) {
    const int64_t depth = problem.depth();
    const int64_t min_windows = kernels.bits == 8 ? std::clamp<int64_t>(depth / 8, 48, 256) : 48;
    return kDeep <= depth && depth <= kMaxScreenDepth && problem.filters >= 48 &&
           windows >= min_windows;
  }

  Screen(const Problem& problem, const Matrix<float>& filters, const ScreenKernels& kernels)
      : kernels(kernels),
        depth(problem.depth()),
        width(words_in(depth, kernels.bits)),
        padded_depth(width * 32 / kernels.bits),
        filters_(filters),
        count_(problem.filters),
        words_(round_up(count_, kScreenPanel) * width),
        terms_(ceil_div(count_, kScreenPanel)),
        quantised_(ceil_div(count_, kScreenPanel)) {}

  // Both are for the panel that starts at filter `first`. Call `terms` first.
  const PanelTerms& terms(int64_t first) {
    quantised_.ensure(first / kScreenPanel, [&] { quantise_panel(first); });
    return terms_[first / kScreenPanel];
  }
  const int32_t* words(int64_t first) const { return &words_[first * width]; }

  const ScreenKernels& kernels;
  const int64_t depth, width, padded_depth;

 private:
  void quantise_panel(int64_t first) {
    std::vector<float> origin(padded_depth), scratch(padded_depth);
    std::vector<int32_t> words(kScreenPanel * width);
    PanelTerms& terms = terms_[first / kScreenPanel] = {};
    for (int lane = 0; lane < std::min<int64_t>(kScreenPanel, count_ - first); ++lane) {
      int32_t* own = &words[lane * width];
      const Quantised filter =
          kernels.to_words(filters_[first + lane], origin.data(), depth, 0, scratch.data(), own);
      if (!filter.in_range()) return;
      terms.set(lane, filter);
      if (kernels.row_offset) {
        const auto* elements = reinterpret_cast<const signed char*>(own);
        terms.start[lane] =
            -kernels.row_offset * std::accumulate(elements, elements + padded_depth, 0);
      }
    }
    interleave(words.data(), kScreenPanel, width, 1, &words_[first * width]);
    terms.in_range = true;
  }

  const Matrix<float> filters_;
  const int64_t count_;
  Buffer<int32_t> words_;
  Buffer<PanelTerms> terms_;
  Once quantised_;
};

// One thread's scratch space.
class Screener {
 public:
  Screener(const Problem& problem, Screen& screen, Pooler<float>& pooler)
      : problem_(problem),
        screen_(screen),
        pooler_(pooler),
        reader_(problem),
        max_rows_(kTileRows *
                  std::clamp<int64_t>(kBlockBytes / (kTileRows * 4 * screen.width), 8, 64)),
        centre_(screen.padded_depth),
        scratch_(screen.padded_depth),
        staging_(max_rows_ * screen.depth),
        words_(max_rows_ * screen.width),
        terms_(max_rows_),
        windows_(max_rows_),
        uppers_(max_rows_ * kScreenPanel),
        survivors_(max_rows_),
        pairs_(max_rows_ * kScreenPanel / kMaxShare + kPairsAtOnce) {}

  // Pools the windows of `piece`, from its `done`-th on, past filters `begin .. end`. Stops where
  // bounds prune too little or values are out of range, and returns how many are then done.
  int64_t run(const Bag& bag, const Piece& piece, int64_t done, int64_t begin, int64_t end,
              Maxima<float> maxima) {
    const int64_t first = piece.first, count = piece.count, left = count - done;
    if (!Screen::pays(problem_, screen_.kernels, left) || !find_centre(bag, first + done, left))
      return done;
    const int64_t padded_filters = round_up(end - begin, kScreenPanel);
    std::fill_n(thresholds_.reserve(padded_filters), end - begin, -kInfinity);
    std::fill(thresholds_.data() + (end - begin), thresholds_.data() + padded_filters, kInfinity);

    const int64_t block_rows = round_up(ceil_div(left, ceil_div(left, max_rows_)), kTileRows);
    // Panels that pruned well, less those that did not. The first blocks meet the lowest
    // thresholds, so a long bag starts with some.
    const int64_t panels = padded_filters / kScreenPanel;
    int64_t budget = std::min(left / block_rows * panels / 8, kMaxBudget);
    while (done < count && budget >= 0) {
      check_interrupt();
      const int64_t rows = std::min(block_rows, count - done);
      if (!load_block(bag, first, done, rows, panels)) break;
      int64_t filter = begin;
      for (; filter < end && budget > -2; filter += kScreenPanel) {
        const int64_t filters = std::min<int64_t>(kScreenPanel, end - filter);
        const bool pruned = screen_panel(rows, filter, filters, &thresholds_[filter - begin],
                                         maxima + (filter - begin));
        budget = std::min(budget + (pruned ? 1 : -1), kMaxBudget);
      }
      if (filter < end) pooler_.run(windows_.data(), rows, filter, end, maxima + (filter - begin));
      done += rows;
    }
    return done;
  }

  ScreenCounts counts;

 private:
  static constexpr float kInfinity = std::numeric_limits<float>::infinity();
  static constexpr int64_t kBlockBytes = 160 << 10;  // of integers, to stay in the L2 cache
  static constexpr int64_t kCentreRows = 8;
  static constexpr int64_t kMaxShare = 8;  // a lone pair costs about this many responses of a tile
  static constexpr int64_t kMaxBudget = 16;

  struct Survivors {
    uint64_t lanes;  // a bit for each filter of a panel
    int32_t window;
  };

  // Subtracting one vector from every window changes no winner. The mean of a few makes what is
  // left, and so the error, small when the windows are alike.
  bool find_centre(const Bag& bag, int64_t first, int64_t count) {
    const int64_t depth = screen_.depth;
    float* centre = centre_.data();
    std::fill_n(centre, depth, 0.f);
    for (int64_t sample = 0; sample < kCentreRows; ++sample) {
      float* staged = staging_.data();
      const float* window = reader_.read(bag, first + sample * count / kCentreRows, 1, staged)[0];
      for (int64_t i = 0; i < depth; ++i) centre[i] += window[i] * (1.f / kCentreRows);
    }
    Vector<float> squares{};
    for (int64_t i = 0; i < depth; i += kLanes<float>)
      squares = multiply_add(load(centre + i), load(centre + i), squares);
    centre_norm_ = __builtin_sqrtf(sum_of_lanes(squares));
    return centre_norm_ <= kMaxNorm;
  }

  bool load_block(const Bag& bag, int64_t first, int64_t done, int64_t rows, int64_t panels) {
    const int64_t width = screen_.width;
    float* staged = staging_.data();
    const Matrix<float> windows = reader_.read(bag, first + done, rows, staged);
    for (int64_t r = 0; r < rows; ++r) {
      const Quantised row =
          screen_.kernels.to_words(windows[r], centre_.data(), screen_.depth,
                                   screen_.kernels.row_offset, scratch_.data(), &words_[r * width]);
      if (!row.in_range()) return false;
      terms_[r] = RowTerms(row, centre_norm_, screen_.depth);
      windows_[r] = {windows[r], 0, int32_t(done + r)};
    }
    for (int64_t r = rows; r % kTileRows; ++r) {
      std::copy_n(&words_[(r - 1) * width], width, &words_[r * width]);
      terms_[r] = terms_[r - 1];
      windows_[r] = windows_[r - 1];
    }
    const bool streams = staged == staging_.data() && windows.stride <= screen_.depth;
    const int64_t bytes = streams ? rows * windows.stride * sizeof(float) : 0;
    ahead_ =
        Lookahead(windows.data, bytes, panels * ceil_div(rows, kTileRows) * width / kLanes<float>);
    return true;
  }

  // Pools the block past one panel, and returns whether screening saved work.
  bool screen_panel(int64_t rows, int64_t first, int64_t filters, float* thresholds,
                    Maxima<float> maxima) {
    if (const PanelTerms& terms = screen_.terms(first); terms.in_range) {
      const Block block{words_.data(), terms_.data(), round_up(rows, kTileRows), screen_.width};
      screen_.kernels.bound(block, screen_.words(first), terms, thresholds, uppers_.data(), ahead_);
      const int64_t most = rows * filters / kMaxShare,
                    survivors = list_survivors(rows, thresholds, most);
      counts.screened += rows * filters;
      counts.recomputed += survivors <= most ? survivors : rows * filters;
      if (survivors <= most) {
        pooler_.run_pairs(windows_.data(), pairs_.data(), survivors, first, maxima);
        return true;
      }
    }
    pooler_.run(windows_.data(), rows, first, first + filters, maxima);
    return false;
  }

  // Counts the pairs that are not proven to lose, and unless there are more than `most`, lists them
  // in order of their window. Which survive is unpredictable, so neither loop branches on it.
  int64_t list_survivors(int64_t rows, const float* thresholds, int64_t most) const {
    const float* uppers = uppers_.data();
    Survivors* listed = survivors_.data();
    int64_t count = 0;
    for (int32_t r = 0; r < rows; ++r, uppers += kScreenPanel) {
      uint64_t lanes = 0;
      OX_UNROLL for (int first = 0; first < kScreenPanel; first += kLanes<float>) {
        lanes |= uint64_t{lanes_at_least(load(uppers + first), load(thresholds + first))} << first;
      }
      *listed = {lanes, r};
      listed += lanes != 0;
      count += __builtin_popcountll(lanes);
    }
    if (count > most) return count;
    const Survivors* row = survivors_.data();
    uint64_t unlisted = ~uint64_t{0};
    for (Pair *pair = pairs_.data(), *end = pair + count; pair < end; ++pair) {
      const uint64_t lanes = row->lanes & unlisted, rest = lanes & (lanes - 1);
      *pair = {row->window, __builtin_ctzll(lanes)};
      unlisted = rest | -uint64_t{rest == 0};
      row += rest == 0;
    }
    return count;
  }

  const Problem& problem_;
  Screen& screen_;
  Pooler<float>& pooler_;
  const WindowReader<float> reader_;
  const int64_t max_rows_;
  std::vector<float> centre_, scratch_;
  Buffer<float> staging_;
  Buffer<int32_t> words_;
  Buffer<RowTerms> terms_;
  Buffer<Window<float>> windows_;
  Buffer<float> uppers_, thresholds_;
  Buffer<Survivors> survivors_;
  Buffer<Pair> pairs_;
  float centre_norm_ = 0;
  Lookahead ahead_;
};

}  // namespace ordinal_ext::bag_max::OX_ISA
OX_END_TARGET
