// Moves a few rows of a matrix into one vector for each column, and back. With a row in each lane,
// a softmax over a handful of grades fills its vectors, and never sums across one.
#pragma once

#include <algorithm>
#include <cstdint>
#include <type_traits>
#include <utility>

#include "isa/vector.h"

OX_BEGIN_TARGET
namespace ordinal_ext::cnnpor_loss::OX_ISA {

constexpr int kQuad = 4;  // the floats in 128 bits, within which shuffles are cheap

// A vector whose q-th quad is read at `from + q * stride`.
OX_INLINE Vector<float> load_quads(const float* from, [[maybe_unused]] int64_t stride) {
#if defined(OX_TARGET_AVX2) || defined(OX_TARGET_AVX512)
  const auto two_quads = [=](const float* first) {
    const __m256 lower = _mm256_castps128_ps256(_mm_loadu_ps(first));
    return _mm256_insertf128_ps(lower, _mm_loadu_ps(first + stride), 1);
  };
#endif
#if defined(OX_TARGET_AVX512)
  const __m512 lower = _mm512_castps256_ps512(two_quads(from));
  return _mm512_insertf32x8(lower, two_quads(from + 2 * stride), 1);
#elif defined(OX_TARGET_AVX2)
  return two_quads(from);
#else
  return load(from);
#endif
}

// Taken lane by lane, the quads would have GCC move every float of a transpose alone.
OX_INLINE void store_quads(float* to, int64_t stride, Vector<float> vector) {
  Vector<float, kQuad> quads[kLanes<float> / kQuad];
  __builtin_memcpy(quads, &vector, sizeof vector);
  OX_UNROLL
  for (int q = 0; q < kLanes<float> / kQuad; ++q) store(to + q * stride, quads[q]);
}

// In each quad, elements `kFirst` and `kFirst + 1` of `a` and `b` by turns.
template <int kFirst, int... kLane>
OX_INLINE Vector<float> interleave(Vector<float> a, Vector<float> b,
                                   std::integer_sequence<int, kLane...>) {
  return shuffle<(kLane % 2 * kLanes<float> + kLane / kQuad * kQuad + kFirst +
                  kLane % kQuad / 2)...>(a, b);
}

// Transposes each of the 4 × 4 matrices that lie side by side in four vectors.
OX_INLINE void transpose_quads(Vector<float> (&v)[kQuad]) {
  constexpr auto kEach = std::make_integer_sequence<int, kLanes<float>>();
  OX_UNROLL
  for (int round = 0; round < 2; ++round) {
    const Vector<float> a = v[0], b = v[1], c = v[2], d = v[3];
    v[0] = interleave<0>(a, c, kEach);
    v[1] = interleave<2>(a, c, kEach);
    v[2] = interleave<0>(b, d, kEach);
    v[3] = interleave<2>(b, d, kEach);
  }
}

// `rows` is at most a vector's lanes, and lanes beyond it become 0.
template <class Real>
OX_INLINE void to_columns(const Real* matrix, int rows, int64_t width, Real* columns) {
  constexpr int kRows = kLanes<Real>;
  if constexpr (std::is_same_v<Real, float>) {
    if (rows == kRows && width >= kQuad) {
      for (int64_t next = 0; next < width; next += kQuad) {
        const int64_t first = std::min(next, width - kQuad);  // the last quad may overlap another
        Vector<float> v[kQuad];
        OX_UNROLL
        for (int i = 0; i < kQuad; ++i)
          v[i] = load_quads(matrix + i * width + first, kQuad * width);
        transpose_quads(v);
        OX_UNROLL
        for (int i = 0; i < kQuad; ++i) store(columns + (first + i) * kRows, v[i]);
      }
      return;
    }
  }
  for (int64_t k = 0; k < width; ++k) {
    Vector<Real> column;
    OX_UNROLL
    for (int row = 0; row < kRows; ++row) column[row] = row < rows ? matrix[row * width + k] : 0;
    store(columns + k * kRows, column);
  }
}

template <class Real>
OX_INLINE void to_rows(const Real* columns, int rows, int64_t width, Real* matrix) {
  constexpr int kRows = kLanes<Real>;
  if constexpr (std::is_same_v<Real, float>) {
    if (rows == kRows && width >= kQuad) {
      for (int64_t next = 0; next < width; next += kQuad) {
        const int64_t first = std::min(next, width - kQuad);
        Vector<float> v[kQuad];
        OX_UNROLL
        for (int i = 0; i < kQuad; ++i) v[i] = load(columns + (first + i) * kRows);
        transpose_quads(v);
        OX_UNROLL
        for (int i = 0; i < kQuad; ++i)
          store_quads(matrix + i * width + first, kQuad * width, v[i]);
      }
      return;
    }
  }
  for (int64_t k = 0; k < width; ++k) {
    for (int row = 0; row < rows; ++row) matrix[row * width + k] = columns[k * kRows + row];
  }
}

}  // namespace ordinal_ext::cnnpor_loss::OX_ISA
OX_END_TARGET
