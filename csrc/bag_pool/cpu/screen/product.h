// The integer products that screening runs on.
//
// A product multiplies the small integers packed in each 32-bit word of `rows` and `filters`, and
// adds the results to that lane of `sums`.
#pragma once

#include <algorithm>
#include <cstdint>

#include "bag_pool/cpu/response.h"

OX_BEGIN_TARGET
namespace ordinal_ext::bag_pool::OX_ISA {

using Words = Vector<int32_t>;

constexpr int kScreenPanel = kPanelFilters<float>;
constexpr int kRunWords = std::min(kLanes<float>, 8);  // are multiplied without a branch

// The `part`-th integer of each word, counted from the low end.
template <int kBits>
OX_INLINE Words signed_part(Words words, int part) {
  return Words(Vector<uint32_t>(words) << (32 - kBits * (part + 1))) >> (32 - kBits);
}

// Vectors are scaled to the norm of the limit. That bounds each element, and by Cauchy-Schwarz
// every sum.
struct PortableInt16 {
  static constexpr int kBits = 16, kRowOffset = 0;
  static constexpr float kRowLimit = 32000, kFilterLimit = 32000;
  static constexpr bool kLimitsNorm = true, kShortSums = false, kMeasuresRows = true;
  static constexpr int kUnroll = 1;

  OX_INLINE static Words accumulate(Words sums, Words rows, Words filters) {
    for (int part = 0; part < 2; ++part)
      sums += signed_part<16>(rows, part) * signed_part<16>(filters, part);
    return sums;
  }
};

// The twin of VNNI's vpdpbusd. Vectors are scaled until their largest element is the limit. Rows
// are unsigned, so they carry an offset, which each filter's sum starts by taking away.
struct PortableInt8 {
  static constexpr int kBits = 8, kRowOffset = 128;
  static constexpr float kRowLimit = 127, kFilterLimit = 127;
  static constexpr bool kLimitsNorm = false, kShortSums = false, kMeasuresRows = true;
  static constexpr int kUnroll = 1;

  OX_INLINE static Words accumulate(Words sums, Words rows, Words filters) {
    for (int part = 0; part < 4; ++part)
      sums += (rows >> 8 * part & 0xff) * signed_part<8>(filters, part);
    return sums;
  }
};

#if defined(OX_TARGET_AVX2) || defined(OX_TARGET_AVX512)
// These are in assembly, because the compiler would regroup the sums until the accumulators spill.
struct Int16 : PortableInt16 {
  static constexpr int kUnroll = kRunWords;

  OX_INLINE static Words accumulate(Words sums, Words rows, Words filters) {
    Words products;
    asm("vpmaddwd %3, %2, %1\n\tvpaddd %1, %0, %0"
        : "+v"(sums), "=&v"(products)
        : "v"(rows), "v"(filters));
    return sums;
  }
};

// Eight bits without VNNI. Each half of a word sums its products in 16 bits, for a run of words. A
// filter is scaled so that no row can overflow such a sum, which leaves about 7 bits to each side.
struct ShortSumInt8 : PortableInt8 {
  static constexpr int kRowOffset = 63, kUnroll = kRunWords;
  static constexpr float kRowLimit = 63;
  static constexpr bool kShortSums = true;

  OX_INLINE static Words start(Words rows, Words filters) {
    Words products;
    asm("vpmaddubsw %2, %1, %0" : "=v"(products) : "v"(rows), "v"(filters));
    return products;
  }
  OX_INLINE static Words accumulate(Words sums, Words rows, Words filters) {
    Words products;
    asm("vpmaddubsw %3, %2, %1\n\tvpaddw %1, %0, %0"
        : "+v"(sums), "=&v"(products)
        : "v"(rows), "v"(filters));
    return sums;
  }
  // Adds the halves of each word.
  OX_INLINE static Words widen(Words sums) {
    asm("vpmaddwd %1, %0, %0" : "+v"(sums) : "vm"(Words{} + 0x10001));
    return sums;
  }
};
#else
using Int16 = PortableInt16;
#endif

#if defined(OX_TARGET_AVX512)
// Not the intrinsics, which would let the compiler use VNNI on processors that lack it.
struct VnniInt16 : PortableInt16 {
  static constexpr int kUnroll = kRunWords;

  OX_INLINE static Words accumulate(Words sums, Words rows, Words filters) {
    asm("vpdpwssd %2, %1, %0" : "+v"(sums) : "v"(rows), "v"(filters));
    return sums;
  }
};

struct VnniInt8 : PortableInt8 {
  static constexpr int kUnroll = kRunWords;

  OX_INLINE static Words accumulate(Words sums, Words rows, Words filters) {
    asm("vpdpbusd %2, %1, %0" : "+v"(sums) : "v"(rows), "v"(filters));
    return sums;
  }
};
#endif

// Takes the worst case for what rounding loses of a row. The bound is then wider by a third, but
// quantising is quicker, which is worth more where a shallow row meets few filters.
template <class Product>
struct Unmeasured : Product {
  static constexpr bool kMeasuresRows = false;
};

// Multiplies `count` rows, in whole tiles, by the first `kVectors` vectors of a panel's filters.
// `rows` is [count, width], `panel` [width, kScreenPanel], and `products` [count, kScreenPanel].
// Each filter's sums begin at its `starts`.
template <class Product, int kVectors>
void multiply(const int32_t* rows, int64_t count, int64_t width, const int32_t* panel,
              const int32_t* starts, int32_t* products, Lookahead& lookahead) {
  constexpr int kWidth = kLanes<float>;
  Lookahead ahead = lookahead;  // no store of the kernel can alias a copy
  for (; count > 0;
       count -= kTileRows, rows += kTileRows * width, products += kTileRows * kScreenPanel) {
    Words sums[kTileRows][kVectors];
    OX_UNROLL for (int r = 0; r < kTileRows; ++r) {
      OX_UNROLL for (int v = 0; v < kVectors; ++v) {
        sums[r][v] = load(starts + v * kWidth);
        if constexpr (Product::kShortSums)
          store(products + r * kScreenPanel + v * kWidth, sums[r][v]);
      }
    }
    for (int64_t run = 0; run < width; run += Product::kUnroll) {
      ahead.step();
      OX_UNROLL for (int step = 0; step < Product::kUnroll; ++step) {
        const int64_t k = run + step;
        Words weights[kVectors];
        OX_UNROLL for (int v = 0; v < kVectors; ++v) weights[v] =
            load(panel + k * kScreenPanel + v * kWidth);
        OX_UNROLL for (int r = 0; r < kTileRows; ++r) {
          const Words values = broadcast(rows[r * width + k]);
          OX_UNROLL for (int v = 0; v < kVectors; ++v) {
            if constexpr (Product::kShortSums) {
              if (step == 0) {
                sums[r][v] = Product::start(values, weights[v]);
                continue;
              }
            }
            sums[r][v] = Product::accumulate(sums[r][v], values, weights[v]);
          }
        }
      }
      if constexpr (Product::kShortSums) {
        OX_UNROLL for (int r = 0; r < kTileRows; ++r) {
          OX_UNROLL for (int v = 0; v < kVectors; ++v) {
            int32_t* total = products + r * kScreenPanel + v * kWidth;
            store(total, load(total) + Product::widen(sums[r][v]));
          }
        }
      }
    }
    if constexpr (!Product::kShortSums) {
      OX_UNROLL for (int r = 0; r < kTileRows; ++r) {
        OX_UNROLL for (int v = 0; v < kVectors; ++v)
            store(products + r * kScreenPanel + v * kWidth, sums[r][v]);
      }
    }
  }
  lookahead = ahead;
}

}  // namespace ordinal_ext::bag_pool::OX_ISA
OX_END_TARGET
