// The 8-bit product on Intel's AMX, whose registers are matrices of 16 × 16 words.
//
// One instruction multiplies 16 rows by 16 filters, 64 elements deep. It wants each filter's words
// down a column, which is how a panel already holds them.
#pragma once

#include <cstdint>

#include "bag_pool/cpu/screen/product.h"

#if defined(OX_TARGET_AVX512) && defined(OX_COMPILES_AMX)
OX_BEGIN_TARGET
namespace ordinal_ext::bag_pool::OX_ISA {

// Rows are signed here, so they need no offset.
struct AmxInt8 : PortableInt8 {
  static constexpr int kRowOffset = 0;
};

namespace amx {

constexpr int kSide = 16;
static_assert(kSide == kLanes<float>, "rows and filters are padded to whole vectors of words");

// Tile registers are set up for one product and then released, since other libraries use them too.
class Tiles {
 public:
  OX_INLINE Tiles() { asm volatile("ldtilecfg %0" : : "m"(kSquares)); }
  OX_INLINE ~Tiles() { asm volatile("tilerelease"); }

 private:
  static constexpr struct alignas(kCacheLine) {
    uint8_t palette, reserved[15];
    uint16_t row_bytes[16];
    uint8_t rows[16];
  } kSquares{1, {}, {64, 64, 64, 64, 64, 64, 64, 64}, {16, 16, 16, 16, 16, 16, 16, 16}};
};

// In assembly, because GCC's intrinsics do not tell it which memory they read. Strides are in
// words.
template <int kTile>
OX_INLINE void load(const int32_t* from, int64_t stride) {
  asm volatile("tileloadd (%0,%1,4), %%tmm%c2" : : "r"(from), "r"(stride), "i"(kTile) : "memory");
}

// Stores the sums, and clears them for the next rows.
template <int kTile>
OX_INLINE void drain(int32_t* to) {
  asm volatile("tilestored %%tmm%c2, (%0,%1,4)\n\ttilezero %%tmm%c2"
               :
               : "r"(to), "r"(int64_t{kScreenPanel}), "i"(kTile)
               : "memory");
}

template <int kSums, int kRows, int kFilters>
OX_INLINE void accumulate() {
  asm volatile("tdpbssd %%tmm%c2, %%tmm%c1, %%tmm%c0" : : "i"(kSums), "i"(kRows), "i"(kFilters));
}

// Multiplies 32 filters by 16 rows, or by 32. Tiles 0 to 3 hold the sums, 4 and 5 the rows, and 6
// and 7 the filters.
template <bool kTwoRowTiles>
OX_INLINE void multiply_square(const int32_t* rows, int64_t width, const int32_t* filters,
                               int32_t* products, Lookahead& ahead) {
  for (int64_t k = 0; k < width; k += kSide) {
    load<4>(rows + k, width);
    load<6>(filters + k * kScreenPanel, kScreenPanel);
    accumulate<0, 4, 6>();
    load<7>(filters + k * kScreenPanel + kSide, kScreenPanel);
    accumulate<1, 4, 7>();
    if constexpr (kTwoRowTiles) {
      load<5>(rows + kSide * width + k, width);
      accumulate<2, 5, 6>();
      accumulate<3, 5, 7>();
    }
    ahead.step<2>();  // the tiles need the L1 cache's fill buffers
  }
  drain<0>(products);
  drain<1>(products + kSide);
  if constexpr (kTwoRowTiles) {
    drain<2>(products + kSide * kScreenPanel);
    drain<3>(products + kSide * kScreenPanel + kSide);
  }
}

// As the `multiply` of product.h, but it goes on to a multiple of 16 rows, whatever those hold.
template <int kVectors>
void multiply(const int32_t* rows, int64_t count, int64_t width, const int32_t* panel,
              const int32_t* /*starts*/, int32_t* products, Lookahead& lookahead) {
  const Tiles tiles;  // all zero
  Lookahead ahead = lookahead;
  for (int64_t row = 0; row < count; row += 2 * kSide) {
    for (int lane = 0; lane < kVectors * kSide; lane += 2 * kSide) {
      int32_t* square = products + row * kScreenPanel + lane;
      if (count - row > kSide)
        multiply_square<true>(rows + row * width, width, panel + lane, square, ahead);
      else
        multiply_square<false>(rows + row * width, width, panel + lane, square, ahead);
    }
  }
  lookahead = ahead;
}

}  // namespace amx
}  // namespace ordinal_ext::bag_pool::OX_ISA
OX_END_TARGET
#endif
