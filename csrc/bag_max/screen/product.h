// The integer products that screening runs on.
//
// A product multiplies the small integers packed in each 32-bit word of `rows` and `filters`, and
// adds the results to that lane of `sums`. Each fast product has a portable twin.
#pragma once

#include <cstdint>

#include "isa/vector.h"

OX_BEGIN_TARGET
namespace ordinal_ext::bag_max::OX_ISA {

using Words = Vector<int32_t>;

// The `part`-th integer of each word, counted from the low end.
template <int kBits>
OX_INLINE Words signed_part(Words words, int part) {
  return Words(Vector<uint32_t>(words) << (32 - kBits * (part + 1))) >> (32 - kBits);
}

// Vectors are scaled to the norm kLimit. That bounds each element, and by Cauchy-Schwarz every sum.
struct PortableInt16 {
  static constexpr int kBits = 16, kRowOffset = 0;
  static constexpr float kLimit = 32000;
  static constexpr bool kLimitsNorm = true;

  OX_INLINE static Words accumulate(Words sums, Words rows, Words filters) {
    for (int part = 0; part < 2; ++part)
      sums += signed_part<16>(rows, part) * signed_part<16>(filters, part);
    return sums;
  }
};

// The twin of VNNI's vpdpbusd. Vectors are scaled to the largest element kLimit. Rows are unsigned,
// so they carry an offset, which each filter's sum starts by taking away.
struct PortableInt8 {
  static constexpr int kBits = 8, kRowOffset = 128;
  static constexpr float kLimit = 127;
  static constexpr bool kLimitsNorm = false;

  OX_INLINE static Words accumulate(Words sums, Words rows, Words filters) {
    for (int part = 0; part < 4; ++part)
      sums += (rows >> 8 * part & 0xff) * signed_part<8>(filters, part);
    return sums;
  }
};

#if defined(OX_TARGET_AVX2) || defined(OX_TARGET_AVX512)
// In assembly, because the compiler would regroup the sums until the accumulators spill.
struct Int16 : PortableInt16 {
  OX_INLINE static Words accumulate(Words sums, Words rows, Words filters) {
    Words products;
    asm("vpmaddwd %2, %1, %0" : "=v"(products) : "v"(rows), "v"(filters));
    asm("vpaddd %1, %0, %0" : "+v"(sums) : "v"(products));
    return sums;
  }
};
#else
using Int16 = PortableInt16;
#endif

#if defined(OX_TARGET_AVX512)
// Not the intrinsics, which would let the compiler use VNNI on processors that lack it.
struct VnniInt16 : PortableInt16 {
  OX_INLINE static Words accumulate(Words sums, Words rows, Words filters) {
    asm("vpdpwssd %2, %1, %0" : "+v"(sums) : "v"(rows), "v"(filters));
    return sums;
  }
};

struct VnniInt8 : PortableInt8 {
  OX_INLINE static Words accumulate(Words sums, Words rows, Words filters) {
    asm("vpdpbusd %2, %1, %0" : "+v"(sums) : "v"(rows), "v"(filters));
    return sums;
  }
};
#endif

}  // namespace ordinal_ext::bag_max::OX_ISA
OX_END_TARGET
