// Rounds vectors to small integers, and measures what that loses.
#pragma once

#include <algorithm>
#include <cstdint>

#include "bag_pool/cpu/maxima.h"
#include "bag_pool/cpu/screen/product.h"
#include "common/threads.h"

OX_BEGIN_TARGET
namespace ordinal_ext::bag_pool::OX_ISA {

// With norms between these, no square, product or sum overflows, and what underflows is negligible.
constexpr float kMinNorm = 0x1p-40f, kMaxNorm = 0x1p40f;

using Floats = Vector<float>;

// Vectors are quantised a batch at a time, with a lane for each one's norm and scale. That shares
// the sums across lanes and the divisions, whose latency would outweigh a shallow vector.
constexpr int kBatchSize = kLanes<float>;

// Half precision is converted in registers, as it is read.
template <class Stored>
struct Batch {
  const Window<Stored>* vectors;
  int64_t count, depth;  // it takes only the first kBatchSize
};

// A centre that takes no time to subtract.
struct Origin {};

template <class Stored>
OX_INLINE Floats load_centred(const Stored* vector, Origin, int64_t at) {
  return load_floats(vector + at);
}
template <class Stored>
OX_INLINE Floats load_centred(const Stored* vector, const float* centre, int64_t at) {
  return load_floats(vector + at) - load(centre + at);
}

// For y = vector - centre, the integers are q = round(scale * y).
struct Scaling {
  Floats scale;
  Floats norm;  // of y, plus kMinNorm

  // False for NaN.
  bool in_range() const {
    return lanes_at_least(broadcast(kMaxNorm), norm) == (1u << kBatchSize) - 1;
  }
};

// A vector is read in parts of one register, and a step of several parts fills one register of
// words. So no value crosses a lane. That shuffles them, but rows and filters alike.
constexpr int64_t words_in(int64_t depth, int bits) {
  return kLanes<float> * ceil_div(depth, kLanes<float> * 32 / bits);
}

constexpr int kInterleaved = 4;

// A few vectors of a batch, less a centre. They are read together to hide the latency of their
// sums.
template <class Stored, class Centre>
class Interleaved {
 public:
  // Beyond the batch's end, the last vector repeats.
  OX_INLINE Interleaved(const Batch<Stored>& batch, int first, Centre centre)
      : centre_(centre), depth_(first < batch.count ? batch.depth : 0) {
    OX_UNROLL for (int v = 0; v < kInterleaved; ++v) vectors_[v] =
        batch.vectors[std::min<int64_t>(first + v, batch.count - 1)].values;
  }

  // Calls `body(part_of)` for each step, where `part_of(v, part)` loads a part of vector `v`. A
  // part that would pass the depth is moved back, and is zero where it overlaps an earlier one.
  template <int kParts, class Body>
  OX_INLINE void for_each_step(const Body& body) const {
    constexpr int kWidth = kLanes<float>;
    static constexpr int32_t kNumbers[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    int64_t step = 0;
    const auto whole = [&](int v, int part) OX_INLINE_LAMBDA {
      return load_centred(vectors_[v], centre_, step + part * kWidth);
    };
    const auto last = [&](int v, int part) OX_INLINE_LAMBDA {
      const int64_t at = step + part * kWidth, moved = std::min(at, depth_ - kWidth);
      const Words is_new = load(kNumbers) >= int32_t(at - moved);
      return Floats(Words(load_centred(vectors_[v], centre_, moved)) & is_new);
    };
    for (; step + kParts * kWidth <= depth_; step += kParts * kWidth) body(whole);
    if (step < depth_) body(last);
  }

 private:
  const Stored* vectors_[kInterleaved];
  const Centre centre_;
  const int64_t depth_;
};

OX_INLINE Floats square_roots(Floats squares) {
  OX_UNROLL for (int i = 0; i < kLanes<float>; ++i) squares[i] = __builtin_sqrtf(squares[i]);
  return squares;
}

// Finds the norms, and the scales that bring the vectors to `limit`.
template <class Product, class Stored, class Centre>
OX_INLINE Scaling measure(const Batch<Stored>& batch, Centre centre, float limit,
                          Lookahead& ahead) {
  constexpr int kParts = 32 / Product::kBits;
  Floats all_squares[kBatchSize], all_largest[kBatchSize];
  for (int first = 0; first < kBatchSize; first += kInterleaved) {
    Floats squares[kInterleaved] = {}, largest[kInterleaved] = {};
    const auto step = [&](auto part_of) OX_INLINE_LAMBDA {
      ahead.step();
      OX_UNROLL for (int part = 0; part < kParts; ++part) {
        OX_UNROLL for (int v = 0; v < kInterleaved; ++v) {
          const Floats y = part_of(v, part);
          squares[v] = multiply_add(y, y, squares[v]);
          if constexpr (!Product::kLimitsNorm) largest[v] = larger_magnitude(largest[v], y);
        }
      }
    };
    Interleaved<Stored, Centre>(batch, first, centre).template for_each_step<kParts>(step);
    OX_UNROLL for (int v = 0; v < kInterleaved; ++v) {
      all_squares[first + v] = squares[v];
      all_largest[first + v] = largest[v];
    }
  }
  const Floats norm = square_roots(fold_each<false>(all_squares)) + kMinNorm;
  const Floats size = Product::kLimitsNorm ? norm : fold_each<true>(all_largest) + kMinNorm;
  return Scaling{limit / size, norm};
}

// Writes `q + kOffset` to `words`, which need room for [kBatchSize, words_in(depth)]. Returns the
// residuals: the norms of scale * y - q, or without `kMeasures` the most that those can be.
template <int kBits, int kOffset, bool kMeasures, class Stored, class Centre>
OX_INLINE Floats round_to_words(const Batch<Stored>& batch, Centre centre, Floats scale,
                                int32_t* words, Lookahead& ahead) {
  using Bits = Vector<uint32_t>;
  // Adding 1.5 * 2^23 rounds to an integer, and leaves that in the low bits. With a bias, none is
  // negative, so adding shifted copies packs them. Flipping the top bits then removes a sign's
  // bias.
  constexpr uint32_t kMagicBits = 0x4b400000, kEachPart = kBits == 8 ? 0x01010101 : 0x00010001;
  constexpr int kParts = 32 / kBits, kBias = kOffset ? kOffset : 1 << (kBits - 1);
  constexpr uint32_t kSigns = kOffset ? 0 : kBias * kEachPart;
  const Floats magic = broadcast(0x1.8p23f + kBias);
  const int64_t width = words_in(batch.depth, kBits);

  Floats all_squares[kBatchSize];
  for (int first = 0; first < kBatchSize; first += kInterleaved) {
    Floats scales[kInterleaved], squares[kInterleaved] = {};
    OX_UNROLL for (int v = 0; v < kInterleaved; ++v) scales[v] = broadcast(scale[first + v]);
    int32_t* to = words + first * width;
    const auto step = [&](auto part_of) OX_INLINE_LAMBDA {
      ahead.step();
      OX_UNROLL for (int v = 0; v < kInterleaved; ++v) {
        Bits packed = Bits{} - kMagicBits * kEachPart;
        OX_UNROLL for (int part = 0; part < kParts; ++part) {
          const Floats y = part_of(v, part), shifted = multiply_add(y, scales[v], magic);
          const Floats lost = multiply_add(y, scales[v], magic - shifted);
          if constexpr (kMeasures) squares[v] = multiply_add(lost, lost, squares[v]);
          packed += Bits(shifted) << kBits * part;
        }
        store(to + v * width, Words(packed ^ kSigns));
      }
      to += kLanes<float>;
    };
    Interleaved<Stored, Centre>(batch, first, centre).template for_each_step<kParts>(step);
    OX_UNROLL for (int v = 0; v < kInterleaved; ++v) all_squares[first + v] = squares[v];
  }
  if constexpr (kMeasures) return square_roots(fold_each<false>(all_squares));
  return broadcast(0.5f * __builtin_sqrtf(batch.depth));
}

// How often `measure` and `round_to_words` together step a lookahead, for `count` vectors.
constexpr int64_t quantising_steps(int64_t count, int64_t width) {
  return 2 * ceil_div(count, kInterleaved) * (width / kLanes<float>);
}

// The largest scale of each filter at which no 16-bit sum of a product with kShortSums can
// overflow: not even if a row is at its highest on the elements of one sign, and zero on the
// others.
template <class Product>
OX_INLINE Floats max_short_sum_scales(const Batch<float>& filters) {
  constexpr int kTerms = 2 * kRunWords;
  constexpr float kRoom = INT16_MAX / (2 * Product::kRowOffset) - 0.51f * kTerms;  // for rounding
  const auto heaviest_run = [](Floats sizes) OX_INLINE_LAMBDA {
    Vector<float, kRunWords> runs[kLanes<float> / kRunWords];
    __builtin_memcpy(runs, &sizes, sizeof sizes);
    float most = 0;
    for (const auto& run : runs) {
      const auto two = fold_lanes<false, kRunWords>(run);
      most = maximum(two[0] + two[1], most);
    }
    return most;
  };
  float heaviest[kBatchSize] = {};
  for (int first = 0; first < kBatchSize; first += kInterleaved) {
    const auto step = [&](auto part_of) OX_INLINE_LAMBDA {
      OX_UNROLL for (int v = 0; v < kInterleaved; ++v) {
        const Floats low = part_of(v, 0), high = part_of(v, 1), zero{};
        const float positive = heaviest_run(maximum(low, zero) + maximum(high, zero));
        const float negative = heaviest_run(maximum(-low, zero) + maximum(-high, zero));
        heaviest[first + v] = maximum(maximum(positive, negative), heaviest[first + v]);
      }
    };
    Interleaved<float, Origin>(filters, first, {}).template for_each_step<2>(step);
  }
  return kRoom / (load(heaviest) + kMinNorm);
}

}  // namespace ordinal_ext::bag_pool::OX_ISA
OX_END_TARGET
