// A block's windows in integers, each less the centre of its piece.
#pragma once

#include <algorithm>
#include <utility>
#include <vector>

#include "bag_max/cpu/plan.h"
#include "bag_max/cpu/pooler.h"
#include "bag_max/screen/kernels.h"

OX_BEGIN_TARGET
namespace ordinal_ext::bag_max::OX_ISA {

class QuantisedRows {
 public:
  QuantisedRows(const Plan& plan, const Pooler<float>& pooler, int64_t depth)
      : pooler_(pooler),
        depth_(depth),
        centre_(4 * words_in(depth, 8)),
        at_centre_(plan.range_filters),
        words_((plan.block_windows + kQuantisedAtOnce) * words_in(depth, 16)),
        terms_(plan.block_windows + kQuantisedAtOnce) {}

  // Call it when a piece begins.
  void forget_centre() { has_centre_ = false; }

  // Returns whether all rows are in range.
  bool quantise(const ScreenKernels& kernels, const Block& block, const Window<float>* windows) {
    const int64_t width = words_in(depth_, kernels.bits);
    int64_t first = 0;
    for (const Piece& piece : block.pieces) {
      const int64_t count = block.windows_of(piece), end = first + count;
      const float* samples[kSamples];
      for (int s = 0; s < kSamples; ++s) samples[s] = windows[first + s * count / kSamples].values;
      if (block.skipped == 0 || !has_centre_ || have_drifted(samples)) find_centre(samples);
      bool in_range = centre_norm_ <= kMaxNorm;
      for (int64_t r = first; r < end && in_range; r += kQuantisedAtOnce) {
        FourVectors rows;
        for (int i = 0; i < kQuantisedAtOnce; ++i)
          rows[i] = windows[std::min(r + i, end - 1)].values;
        in_range = kernels.quantise_rows(rows, {centre_.data(), centre_norm_}, depth_,
                                         &words_[r * width], &terms_[r]);
      }
      if (!in_range) {
        forget_centre();
        return false;
      }
      first = end;
    }
    std::fill(&words_[first * width], &words_[round_up(first, kTileRows) * width], 0);
    if (block.skipped > 0 && !std::exchange(knows_at_centre_, true))
      pooler_.respond(centre_.data(), at_centre_.data());
    return true;
  }

  const int32_t* words() const { return words_.data(); }
  const RowTerms* terms() const { return terms_.data(); }

  // For the later blocks of a long piece: a lower bound, in a filter's units, from a `response`
  // that was computed in float. The vector of filters is at `lane` of the panel at `first`.
  Vector<float> lower_bound(Vector<float> response, const PanelTerms& filters, int64_t first,
                            int lane) const {
    return bound_from_response(response, load(&at_centre_[first + lane]), filters, lane,
                               centre_norm_, depth_);
  }

 private:
  static constexpr int kSamples = 8, kWidth = kLanes<float>;
  using Samples = const float* [kSamples];

  OX_INLINE static Vector<float> mean(const Samples& samples, int64_t at) {
    Vector<float> sum{};
    OX_UNROLL for (const float* sample : samples) sum += load(sample + at);
    return sum * (1.f / kSamples);
  }

  // A new centre costs a long piece each filter's response to it. That is worth it once the windows
  // lie further from the old one than from one another.
  bool have_drifted(const Samples& samples) const {
    Vector<float> drift{}, spread{};
    for (int64_t at = 0; at + kWidth <= depth_; at += kWidth) {
      const Vector<float> middle = mean(samples, at), shift = middle - load(&centre_[at]);
      drift += shift * shift;
      OX_UNROLL for (const float* sample : samples) spread +=
          (load(sample + at) - middle) * (load(sample + at) - middle);
    }
    return kSamples * sum_of_lanes(drift) > sum_of_lanes(spread);
  }

  // Subtracting one vector from every window changes no winner. The mean of a few makes what is
  // left, and so the error, small when the windows are alike.
  void find_centre(const Samples& samples) {
    for (int64_t i = 0; i < depth_; i += kWidth) {
      const int64_t at = std::min(i, depth_ - kWidth);
      store(&centre_[at], mean(samples, at));
    }
    Vector<float> squares{};
    for (int64_t i = 0; i < depth_; i += kWidth)
      squares = multiply_add(load(&centre_[i]), load(&centre_[i]), squares);
    centre_norm_ = __builtin_sqrtf(sum_of_lanes(squares));
    has_centre_ = true;
    knows_at_centre_ = false;
  }

  const Pooler<float>& pooler_;
  const int64_t depth_;
  std::vector<float> centre_, at_centre_;  // the second has each filter's response to the first
  float centre_norm_ = 0;
  bool has_centre_ = false, knows_at_centre_ = false;
  Buffer<int32_t> words_;
  Buffer<RowTerms> terms_;
};

}  // namespace ordinal_ext::bag_max::OX_ISA
OX_END_TARGET
