// What each instruction set does in its own way. The rest of isa/vector.h is portable.
#pragma once

#include <cstdint>

#include "isa/target.h"

#if defined(OX_TARGET_AVX2) || defined(OX_TARGET_AVX512)
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

OX_BEGIN_TARGET
namespace ordinal_ext {
inline namespace OX_ISA {

#if defined(OX_TARGET_AVX512)
constexpr int kVectorBytes = 64, kVectorRegisters = 32;
#elif defined(OX_TARGET_AVX2)
constexpr int kVectorBytes = 32, kVectorRegisters = 16;
#elif defined(__aarch64__)
constexpr int kVectorBytes = 16, kVectorRegisters = 32;
#else
constexpr int kVectorBytes = 16, kVectorRegisters = 16;
#endif

// `a * b + c`, rounded once where the instruction set can. The compiler never fuses by itself.
#if defined(OX_TARGET_AVX2) || defined(OX_TARGET_AVX512) || defined(__aarch64__)
OX_INLINE float multiply_add(float a, float b, float c) { return __builtin_fmaf(a, b, c); }
OX_INLINE double multiply_add(double a, double b, double c) { return __builtin_fma(a, b, c); }
#else
template <class T>
OX_INLINE T multiply_add(T a, T b, T c) {
  return a * b + c;
}
#endif

#if defined(OX_TARGET_AVX2) || defined(OX_TARGET_AVX512)
OX_INLINE __m128 multiply_add(__m128 a, __m128 b, __m128 c) { return _mm_fmadd_ps(a, b, c); }
OX_INLINE __m128d multiply_add(__m128d a, __m128d b, __m128d c) { return _mm_fmadd_pd(a, b, c); }
OX_INLINE __m256 multiply_add(__m256 a, __m256 b, __m256 c) { return _mm256_fmadd_ps(a, b, c); }
OX_INLINE __m256d multiply_add(__m256d a, __m256d b, __m256d c) { return _mm256_fmadd_pd(a, b, c); }
#elif defined(__aarch64__)
// GCC tells NEON's vector types from the generic ones that the kernels use.
using Floats4 = float __attribute__((vector_size(16)));
using Doubles2 = double __attribute__((vector_size(16)));
OX_INLINE Floats4 multiply_add(Floats4 a, Floats4 b, Floats4 c) { return vfmaq_f32(c, a, b); }
OX_INLINE Doubles2 multiply_add(Doubles2 a, Doubles2 b, Doubles2 c) { return vfmaq_f64(c, a, b); }
#endif

#if defined(OX_TARGET_AVX512)
OX_INLINE __m512 multiply_add(__m512 a, __m512 b, __m512 c) { return _mm512_fmadd_ps(a, b, c); }
OX_INLINE __m512d multiply_add(__m512d a, __m512d b, __m512d c) { return _mm512_fmadd_pd(a, b, c); }
#endif

// These are `b` if they are equal, or either is NaN. GCC does not always find the one instruction.
template <class V>
OX_INLINE V maximum(V a, V b) {
  return a > b ? a : b;
}
template <class V>
OX_INLINE V minimum(V a, V b) {
  return a < b ? a : b;
}
#if defined(OX_TARGET_AVX512)
OX_INLINE __m512 maximum(__m512 a, __m512 b) { return _mm512_maskz_max_ps(-1, a, b); }
OX_INLINE __m512 minimum(__m512 a, __m512 b) { return _mm512_maskz_min_ps(-1, a, b); }
#elif defined(OX_TARGET_AVX2)
OX_INLINE __m256 maximum(__m256 a, __m256 b) { return _mm256_max_ps(a, b); }
OX_INLINE __m256 minimum(__m256 a, __m256 b) { return _mm256_min_ps(a, b); }
#endif

// The larger of `magnitude`, which is not negative, and the magnitude of `value`, if neither is
// NaN.
template <class V>
OX_INLINE V larger_magnitude(V magnitude, V value) {
  using Bits = decltype(value < value);
  return V(maximum(Bits(magnitude), Bits(value) & INT32_MAX));
}
#if defined(OX_TARGET_AVX512)
OX_INLINE __m512 larger_magnitude(__m512 magnitude, __m512 value) {
  return _mm512_range_ps(magnitude, value, 0b1011);
}
#endif

// `a >= b` for whole vectors of reals, as one bit for each lane.
#if defined(OX_TARGET_AVX512)
OX_INLINE uint32_t lanes_at_least(__m512 a, __m512 b) {
  return _mm512_cmp_ps_mask(a, b, _CMP_GE_OQ);
}
OX_INLINE uint32_t lanes_at_least(__m512d a, __m512d b) {
  return _mm512_cmp_pd_mask(a, b, _CMP_GE_OQ);
}
#elif defined(OX_TARGET_AVX2)
OX_INLINE uint32_t lanes_at_least(__m256 a, __m256 b) {
  return _mm256_movemask_ps(_mm256_cmp_ps(a, b, _CMP_GE_OQ));
}
OX_INLINE uint32_t lanes_at_least(__m256d a, __m256d b) {
  return _mm256_movemask_pd(_mm256_cmp_pd(a, b, _CMP_GE_OQ));
}
#else
template <class V>
OX_INLINE uint32_t lanes_at_least(V a, V b) {
  uint32_t bits = 0;
  OX_UNROLL for (unsigned i = 0; i < sizeof a / sizeof a[0]; ++i) bits |= (a[i] >= b[i]) << i;
  return bits;
}
#endif

// `a == b` for whole vectors of 32-bit integers, likewise.
template <class V>
OX_INLINE uint32_t equal_lanes(V a, V b) {
#if defined(OX_TARGET_AVX512)
  return _mm512_cmpeq_epi32_mask(__m512i(a), __m512i(b));
#elif defined(OX_TARGET_AVX2)
  return _mm256_movemask_ps(__m256(a == b));
#else
  uint32_t bits = 0;
  OX_UNROLL for (unsigned i = 0; i < sizeof a / sizeof a[0]; ++i) bits |= (a[i] == b[i]) << i;
  return bits;
#endif
}

}  // namespace OX_ISA
}  // namespace ordinal_ext
OX_END_TARGET
