// Runs a few short loops with the vectors of the instruction set in use.
#pragma once

#include <type_traits>

#include "isa/dispatch.h"

namespace ordinal_ext {

template <class T, int kCount>
struct VectorOf {
  typedef T type __attribute__((vector_size(kCount * sizeof(T))));
  typedef T unaligned __attribute__((vector_size(kCount * sizeof(T)), aligned(1), may_alias));
};

template <int kBytes>
using VectorBytes = std::integral_constant<int, kBytes>;

#if defined(__x86_64__)
// `loops` is inlined with all that it calls, so no shared function is compiled for these targets.
template <class Loops>
[[gnu::target(OX_AVX2), gnu::flatten]] auto with_avx2(const Loops& loops) {
  return loops(VectorBytes<32>{});
}

template <class Loops>
[[gnu::target(OX_AVX512), gnu::flatten]] auto with_avx512(const Loops& loops) {
  return loops(VectorBytes<64>{});
}
#endif

// Calls `loops` with the size of a vector. The compiler neither fuses nor reorders arithmetic.
template <class Loops>
auto vectorised(const Loops& loops) {
#if defined(__x86_64__)
  const Isa isa = active_isa();
  if (isa == Isa::Avx512) return with_avx512(loops);
  if (isa == Isa::Avx2) return with_avx2(loops);
#endif
  return loops(VectorBytes<16>{});
}

}  // namespace ordinal_ext
