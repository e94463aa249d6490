// Vectors of the current instruction set, on the vector extensions of GCC and Clang.
#pragma once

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

// `b` if they are equal, or either is NaN.
template <class V>
OX_INLINE V maximum(V a, V b) {
  return a > b ? a : b;
}

// Folds the upper half of the lanes onto the lower until one is left.
template <bool kMaximum, int kCount>
OX_INLINE float fold_lanes(Vector<float, kCount> lanes) {
  if constexpr (kCount == 2) {
    return kMaximum ? maximum(lanes[0], lanes[1]) : lanes[0] + lanes[1];
  } else {
    Vector<float, kCount / 2> halves[2];
    __builtin_memcpy(halves, &lanes, sizeof lanes);
    return fold_lanes<kMaximum, kCount / 2>(kMaximum ? maximum(halves[0], halves[1])
                                                     : halves[0] + halves[1]);
  }
}

OX_INLINE float sum_of_lanes(Vector<float> lanes) {
  return fold_lanes<false, kLanes<float>>(lanes);
}
OX_INLINE float max_of_lanes(Vector<float> lanes) { return fold_lanes<true, kLanes<float>>(lanes); }

}  // namespace OX_ISA
}  // namespace ordinal_ext
OX_END_TARGET
