// Vectors of the current instruction set, on the vector extensions of GCC and Clang.
#pragma once

#include <utility>

#include "isa/primitives.h"

OX_BEGIN_TARGET
namespace ordinal_ext {
inline namespace OX_ISA {

template <class T, int kCount>
struct VectorTypes {
  typedef T type __attribute__((vector_size(kCount * sizeof(T))));
  typedef T unaligned __attribute__((vector_size(kCount * sizeof(T)), aligned(1), may_alias));
};

template <class T>
constexpr int kLanes = kVectorBytes / sizeof(T);

template <class T, int kCount = kLanes<T>>
using Vector = typename VectorTypes<T, kCount>::type;

template <int kCount, class T>
OX_INLINE Vector<T, kCount> load_n(const T* from) {
  return *reinterpret_cast<const typename VectorTypes<T, kCount>::unaligned*>(from);
}

template <class T>
OX_INLINE Vector<T> load(const T* from) {
  return load_n<kLanes<T>>(from);
}

template <class T, class V>
OX_INLINE void store(T* to, V vector) {
  *reinterpret_cast<typename VectorTypes<T, sizeof(V) / sizeof(T)>::unaligned*>(to) = vector;
}

// Subtracting zero changes no value, not even the sign of a zero, so it compiles to nothing.
template <class T>
OX_INLINE Vector<T> broadcast(T value) {
  return value - Vector<T>{};
}

// Lanes of `a` and `b`, numbered through both.
template <int... kPicks, class V>
OX_INLINE V shuffle(V a, V b) {
#if defined(__clang__)
  return __builtin_shufflevector(a, b, kPicks...);
#else
  return __builtin_shuffle(a, b, decltype(a < b){kPicks...});
#endif
}

// Transposes a square of 16-byte vectors.
template <class V>
OX_INLINE void transpose(V (&rows)[2]) {
  const V first = shuffle<0, 2>(rows[0], rows[1]);
  rows[1] = shuffle<1, 3>(rows[0], rows[1]);
  rows[0] = first;
}

template <class V>
OX_INLINE void transpose(V (&rows)[4]) {
  const V low01 = shuffle<0, 4, 1, 5>(rows[0], rows[1]),
          high01 = shuffle<2, 6, 3, 7>(rows[0], rows[1]);
  const V low23 = shuffle<0, 4, 1, 5>(rows[2], rows[3]),
          high23 = shuffle<2, 6, 3, 7>(rows[2], rows[3]);
  rows[0] = shuffle<0, 1, 4, 5>(low01, low23);
  rows[1] = shuffle<2, 3, 6, 7>(low01, low23);
  rows[2] = shuffle<0, 1, 4, 5>(high01, high23);
  rows[3] = shuffle<2, 3, 6, 7>(high01, high23);
}

// Folds the upper half of the lanes onto the lower until `kLeft` are left.
template <bool kMaximum, int kCount, int kLeft = 2>
OX_INLINE Vector<float, kLeft> fold_lanes(Vector<float, kCount> lanes) {
  if constexpr (kCount == kLeft) {
    return lanes;
  } else {
    Vector<float, kCount / 2> halves[2];
    __builtin_memcpy(halves, &lanes, sizeof lanes);
    return fold_lanes<kMaximum, kCount / 2, kLeft>(kMaximum ? maximum(halves[0], halves[1])
                                                            : halves[0] + halves[1]);
  }
}

OX_INLINE float sum_of_lanes(Vector<float> lanes) {
  const auto two = fold_lanes<false, kLanes<float>>(lanes);
  return two[0] + two[1];
}
OX_INLINE float max_of_lanes(Vector<float> lanes) {
  const auto two = fold_lanes<true, kLanes<float>>(lanes);
  return maximum(two[0], two[1]);
}

// Folds each run of 2 * kHalf lanes in half. Those of `a` keep its low half, and `b`'s take the
// high.
template <bool kMaximum, int kHalf, int... kLane>
OX_INLINE Vector<float> fold_pair(Vector<float> a, Vector<float> b,
                                  std::integer_sequence<int, kLane...>) {
  constexpr int kWidth = sizeof...(kLane);
  const auto own = shuffle<(kLane & kHalf ? kWidth + kLane : kLane)...>(a, b);
  const auto other = shuffle<(kLane & kHalf ? kWidth + kLane - kHalf : kLane + kHalf)...>(a, b);
  return kMaximum ? maximum(own, other) : own + other;
}

// Lane i is the sum, or the maximum, of the lanes of `vectors[i]`.
template <bool kMaximum, int kCount>
OX_INLINE Vector<float> fold_each(const Vector<float> (&vectors)[kCount]) {
  if constexpr (kCount == 1) {
    return vectors[0];
  } else {
    constexpr int kHalf = kCount / 2;
    Vector<float> folded[kHalf];
    OX_UNROLL for (int i = 0; i < kHalf; ++i) folded[i] = fold_pair<kMaximum, kHalf>(
        vectors[i], vectors[i + kHalf], std::make_integer_sequence<int, kLanes<float>>{});
    return fold_each<kMaximum>(folded);
  }
}

}  // namespace OX_ISA
}  // namespace ordinal_ext
OX_END_TARGET
