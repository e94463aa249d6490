// A block's windows in integers, each less the centre of its segment.
#pragma once

#include <algorithm>
#include <utility>
#include <vector>

#include "bag_pool/cpu/blocks.h"
#include "bag_pool/cpu/pooler.h"
#include "bag_pool/cpu/screen/kernels.h"

OX_BEGIN_TARGET
namespace ordinal_ext::bag_pool::OX_ISA {

class QuantisedRows {
 public:
  QuantisedRows(const Blocking& blocking, const Pooler<float>& pooler, int64_t depth)
      : pooler_(pooler),
        depth_(depth),
        centre_(depth),
        at_centre_(blocking.filters),
        centred_(blocking.segments),
        room_(blocking.windows + kBatchSize),
        words_(room_ * words_in(depth, 16)),
        terms_(3 * room_) {}

  // Call it when a segment begins. Its centre is then the origin.
  void forget_centre() {
    if (!std::exchange(has_centre_, false)) return;
    std::fill(centre_.begin(), centre_.end(), 0.f);
    centre_norm_ = 0;
  }

  // Returns whether all rows are in range.
  template <class Stored>
  bool quantise(const ScreenKernels& kernels, const Block& block, const Window<Stored>* windows,
                Lookahead& ahead) {
    const int64_t width = words_in(depth_, kernels.bits);
    const auto quantise_rows = std::get<RowQuantiser<Stored>>(kernels.quantise_rows);
    int64_t first = 0;
    for (size_t p = 0; p < block.segments.size(); ++p) {
      const int64_t count = block.windows_of(block.segments[p]), end = first + count;
      Samples<Stored> samples;
      for (int s = 0; s < kSamples; ++s) samples[s] = windows[first + s * count / kSamples].values;
      if (block.skipped == 0) forget_centre();
      if (are_off_centre(samples)) find_centre(samples);
      centred_[p] = has_centre_;
      bool in_range = centre_norm_ <= kMaxNorm;
      const Centre centre{has_centre_ ? centre_.data() : nullptr, centre_norm_};
      for (int64_t r = first; r < end && in_range; r += kBatchSize)
        in_range = quantise_rows({&windows[r], end - r, depth_}, centre, &words_[r * width],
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

  bool is_centred(int64_t segment) const { return centred_[segment]; }

  // Lower bounds, in the filters' units, from `responses` that were computed in float, to the
  // vector of filters at `lane` of the panel at `first`. A centred segment has them only after its
  // first block.
  Floats lower_bounds(int64_t segment, Floats responses, const PanelTerms& filters, int64_t first,
                      int lane) const {
    if (!centred_[segment])
      return bound_from_response(responses, Floats{}, filters, lane, 0, depth_);
    return bound_from_response(responses, load(&at_centre_[first + lane]), filters, lane,
                               centre_norm_, depth_);
  }

 private:
  static constexpr int kSamples = 8, kWidth = kLanes<float>;
  template <class Stored>
  using Samples = const Stored* [kSamples];

  template <class Stored>
  OX_INLINE static Vector<float> mean(const Samples<Stored>& samples, int64_t at) {
    Vector<float> sum{};
    OX_UNROLL for (const Stored* sample : samples) sum += load_floats(sample + at);
    return sum * (1.f / kSamples);
  }

  // A new centre costs exact thresholds, or each filter's response to it. That is worth it once the
  // windows lie further from the old one than from one another: in norm, or in their largest
  // element.
  template <class Stored>
  bool are_off_centre(const Samples<Stored>& samples) const {
    Floats shifts{}, spreads{}, largest_shift{}, largest_spread{};
    for (int64_t i = 0; i < depth_; i += kWidth) {
      const int64_t at = std::min(i, depth_ - kWidth);
      const Floats middle = mean(samples, at), shift = middle - load(&centre_[at]);
      shifts = multiply_add(shift, shift, shifts);
      largest_shift = larger_magnitude(largest_shift, shift);
      Floats squares{}, largest{};
      OX_UNROLL for (const Stored* sample : samples) {
        const Floats spread = load_floats(sample + at) - middle;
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
  template <class Stored>
  void find_centre(const Samples<Stored>& samples) {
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
  std::vector<char> centred_;              // for each segment
  float centre_norm_ = 0;
  bool has_centre_ = false, knows_at_centre_ = false;
  const int64_t room_;  // in rows
  Buffer<int32_t> words_;
  Buffer<float> terms_;
};

}  // namespace ordinal_ext::bag_pool::OX_ISA
OX_END_TARGET
