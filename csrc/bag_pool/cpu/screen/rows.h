// A block's windows in integers, each less the centre of its piece.
#pragma once

#include <algorithm>
#include <utility>
#include <vector>

#include "bag_pool/cpu/plan.h"
#include "bag_pool/cpu/pooler.h"
#include "bag_pool/cpu/screen/kernels.h"

OX_BEGIN_TARGET
namespace ordinal_ext::bag_pool::OX_ISA {

class QuantisedRows {
 public:
  QuantisedRows(const Plan& plan, const Pooler<float>& pooler, int64_t depth)
      : pooler_(pooler),
        depth_(depth),
        centre_(depth),
        at_centre_(plan.range_filters),
        centred_(plan.block_pieces),
        room_(plan.block_windows + Batch::kSize),
        rows_(room_),
        words_(room_ * words_in(depth, 16)),
        terms_(3 * room_) {}

  // Call it when a piece begins. Its centre is then the origin.
  void forget_centre() {
    if (!std::exchange(has_centre_, false)) return;
    std::fill(centre_.begin(), centre_.end(), 0.f);
    centre_norm_ = 0;
  }

  // Returns whether all rows are in range.
  bool quantise(const ScreenKernels& kernels, const Block& block, const Window<float>* windows,
                Lookahead& ahead) {
    const int64_t width = words_in(depth_, kernels.bits);
    for (int64_t r = 0; r < block.windows; ++r) rows_[r] = windows[r].values;
    int64_t first = 0;
    for (size_t p = 0; p < block.pieces.size(); ++p) {
      const int64_t count = block.windows_of(block.pieces[p]), end = first + count;
      const float* samples[kSamples];
      for (int s = 0; s < kSamples; ++s) samples[s] = rows_[first + s * count / kSamples];
      if (block.skipped == 0) forget_centre();
      if (are_off_centre(samples)) find_centre(samples);
      centred_[p] = has_centre_;
      bool in_range = centre_norm_ <= kMaxNorm;
      const Centre centre{has_centre_ ? centre_.data() : nullptr, centre_norm_};
      for (int64_t r = first; r < end && in_range; r += Batch::kSize)
        in_range = kernels.quantise_rows({&rows_[r], end - r, depth_}, centre, &words_[r * width],
                                         terms().from(r), ahead);
      if (!in_range) {
        forget_centre();
        return false;
      }
      first = end;
    }
    std::fill(&words_[first * width], &words_[round_up(first, kTileRows) * width], 0);
    if (block.skipped > 0 && has_centre_ && !std::exchange(knows_at_centre_, true))
      pooler_.respond(centre_.data(), at_centre_.data());
    return true;
  }

  const int32_t* words() const { return words_.data(); }
  RowTerms terms() const { return {&terms_[0], &terms_[room_], &terms_[2 * room_]}; }

  bool is_centred(int64_t piece) const { return centred_[piece]; }

  // Lower bounds, in the filters' units, from `responses` that were computed in float, to the
  // vector of filters at `lane` of the panel at `first`. A centred piece has them only after its
  // first block.
  Floats lower_bounds(int64_t piece, Floats responses, const PanelTerms& filters, int64_t first,
                      int lane) const {
    if (!centred_[piece]) return bound_from_response(responses, Floats{}, filters, lane, 0, depth_);
    return bound_from_response(responses, load(&at_centre_[first + lane]), filters, lane,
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

  // A new centre costs exact thresholds, or each filter's response to it. That is worth it once the
  // windows lie further from the old one than from one another: in norm, or in their largest
  // element.
  bool are_off_centre(const Samples& samples) const {
    Floats shifts{}, spreads{}, largest_shift{}, largest_spread{};
    for (int64_t i = 0; i < depth_; i += kWidth) {
      const int64_t at = std::min(i, depth_ - kWidth);
      const Floats middle = mean(samples, at), shift = middle - load(&centre_[at]);
      shifts = multiply_add(shift, shift, shifts);
      largest_shift = larger_magnitude(largest_shift, shift);
      Floats squares{}, largest{};
      OX_UNROLL for (const float* sample : samples) {
        const Floats spread = load(sample + at) - middle;
        squares = multiply_add(spread, spread, squares);
        largest = larger_magnitude(largest, spread);
      }
      spreads += squares, largest_spread = maximum(largest_spread, largest);
    }
    return kSamples * sum_of_lanes(shifts) > sum_of_lanes(spreads) ||
           max_of_lanes(largest_shift) > max_of_lanes(largest_spread);
  }

  // Subtracting one vector from every window changes no winner. The mean of a few makes what is
  // left, and so the error, small when the windows are alike.
  void find_centre(const Samples& samples) {
    Vector<float> squares{};  // counts a few elements twice, which only widens the bound
    for (int64_t i = 0; i < depth_; i += kWidth) {
      const int64_t at = std::min(i, depth_ - kWidth);
      const Vector<float> middle = mean(samples, at);
      store(&centre_[at], middle);
      squares = multiply_add(middle, middle, squares);
    }
    centre_norm_ = __builtin_sqrtf(sum_of_lanes(squares));
    has_centre_ = true;
    knows_at_centre_ = false;
  }

  const Pooler<float>& pooler_;
  const int64_t depth_;
  std::vector<float> centre_, at_centre_;  // the second has each filter's response to the first
  std::vector<char> centred_;              // for each piece
  float centre_norm_ = 0;
  bool has_centre_ = false, knows_at_centre_ = false;
  const int64_t room_;  // in rows
  Buffer<const float*> rows_;
  Buffer<int32_t> words_;
  Buffer<float> terms_;
};

}  // namespace ordinal_ext::bag_pool::OX_ISA
OX_END_TARGET
