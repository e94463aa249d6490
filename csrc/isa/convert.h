// Converts between element types, with the processor's own instructions for float16.
#pragma once

#include <cstdint>
#include <type_traits>

#include "common/half.h"
#include "isa/vector.h"

OX_BEGIN_TARGET
namespace ordinal_ext {
inline namespace OX_ISA {

// `kCount` elements, in the type that they are computed in.
template <int kCount, class Real>
OX_INLINE auto load_reals(const Real* from) {
  return load_n<kCount>(from);
}

template <int kCount>
OX_INLINE Vector<float, kCount> load_reals(const BFloat16* from) {
  using Words = Vector<uint32_t, kCount>;
  const auto bits = load_n<kCount>(&from->bits);
  // GCC would widen each half of a vector apart.
#if defined(OX_TARGET_AVX512)
  if constexpr (kCount == 16)
    return Vector<float, kCount>(Words(_mm512_maskz_cvtepu16_epi32(-1, __m256i(bits))) << 16);
#endif
#if defined(OX_TARGET_AVX2) || defined(OX_TARGET_AVX512)
  if constexpr (kCount == 8)
    return Vector<float, kCount>(Words(_mm256_cvtepu16_epi32(__m128i(bits))) << 16);
#endif
  return Vector<float, kCount>(__builtin_convertvector(bits, Words) << 16);
}

template <int kCount>
OX_INLINE Vector<float, kCount> load_reals(const Float16* from) {
#if defined(OX_TARGET_AVX512)
  if constexpr (kCount == 16) return _mm512_maskz_cvtph_ps(-1, __m256i(load_n<16>(&from->bits)));
#endif
#if defined(OX_TARGET_AVX2) || defined(OX_TARGET_AVX512)
  if constexpr (kCount == 8) return _mm256_cvtph_ps(__m128i(load_n<8>(&from->bits)));
#elif defined(__aarch64__)
  if constexpr (kCount == 4) return vcvt_f32_f16(vreinterpret_f16_u16(vld1_u16(&from->bits)));
#endif
  float values[kCount];
  for (int i = 0; i < kCount; ++i) values[i] = from[i];
  return load_n<kCount>(values);
}

template <class Stored>
OX_INLINE Vector<float> load_floats(const Stored* from) {
  return load_reals<kLanes<float>>(from);
}

OX_INLINE void store_floats(Float16* to, Vector<float> values) {
  using Bits [[maybe_unused]] = Vector<uint16_t, kLanes<float>>;
#if defined(OX_TARGET_AVX512)
  store(&to->bits, Bits(_mm512_maskz_cvtps_ph(-1, values, _MM_FROUND_TO_NEAREST_INT)));
#elif defined(OX_TARGET_AVX2)
  store(&to->bits, Bits(_mm256_cvtps_ph(values, _MM_FROUND_TO_NEAREST_INT)));
#elif defined(__aarch64__)
  vst1_u16(&to->bits, vreinterpret_u16_f16(vcvt_f16_f32(values)));
#else
  for (int i = 0; i < kLanes<float>; ++i) to[i] = Float16(values[i]);
#endif
}

template <class From, class To>
OX_INLINE void convert(const From* __restrict from, int64_t count, To* __restrict to) {
  constexpr int kWidth = kLanes<float>;
  int64_t i = 0;
  if constexpr (std::is_same_v<From, Float16> && std::is_same_v<To, float>) {
    for (; i + kWidth <= count; i += kWidth) store(to + i, load_floats(from + i));
  } else if constexpr (std::is_same_v<From, float> && std::is_same_v<To, Float16>) {
    for (; i + kWidth <= count; i += kWidth) store_floats(to + i, load(from + i));
  }
  for (; i < count; ++i) to[i] = To(from[i]);
}

}  // namespace OX_ISA
}  // namespace ordinal_ext
OX_END_TARGET
