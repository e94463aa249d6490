// For each segment and filter, the window with the highest lower bound is computed in float first.
// As in branch and bound, this incumbent then prunes with its exact response, which halves the
// margin.
#pragma once

#include <algorithm>
#include <utility>

#include "bag_pool/cpu/blocks.h"
#include "bag_pool/cpu/pooler.h"
#include "bag_pool/cpu/screen/bounds.h"

OX_BEGIN_TARGET
namespace ordinal_ext::bag_pool::OX_ISA {

// Of one block that begins its segments, and one strip, where each filter has one place.
class Incumbents {
 public:
  Incumbents(const Blocking& blocking, const Pooler<float>& pooler, const Maxima<float>& maxima,
             int64_t depth)
      : pooler_(pooler), maxima_(maxima), depth_(depth), lower_(blocking.segments) {}

  // Bounds the strip of filters `first .. first + filters`, and makes its incumbents the maxima.
  template <class Stored>
  [[gnu::noinline]] void find(const Block& block, const Window<Stored>* windows,
                              const StripProducts& strip, int64_t first, int filters) {
    const int64_t segments = block.segments.size();
    for (int64_t p = 0, row = 0; p < segments; ++p) {
      const int64_t begin = std::exchange(row, row + block.windows_of(block.segments[p]));
      lower_[p] = strip.bound<true>(begin, row, maxima_.places(maxima_.slot_of(p), first).indices);
    }
    // A few filters stay in the L1 cache while they meet all segments.
    for (int f = 0; f < filters; f += kPairsAtOnce) {
      const Stored* values[kPairsAtOnce];
      const float* weights[kPairsAtOnce];
      OX_UNROLL for (int i = 0; i < kPairsAtOnce; ++i) weights[i] =
          pooler_.filters()[first + std::min(f + i, filters - 1)];
      for (int64_t p = 0, begin = 0; p < segments; begin += block.segments[p++].count) {
        const Places<float> own = maxima_.places(maxima_.slot_of(p), first + f);
        OX_UNROLL for (int i = 0; i < kPairsAtOnce; ++i) {
          values[i] = windows[begin + own.indices[i]].values;
          strip.strike_out(begin + own.indices[i], f + i);
        }
        respond_pairs(values, weights, depth_, own.values);
      }
    }
  }

  // The lower bounds by which those of a segment were chosen.
  const StripBounds& lower_bounds(int64_t segment) const { return lower_[segment]; }

 private:
  const Pooler<float>& pooler_;
  const Maxima<float>& maxima_;
  const int64_t depth_;
  Buffer<StripBounds> lower_;
};

}  // namespace ordinal_ext::bag_pool::OX_ISA
OX_END_TARGET
