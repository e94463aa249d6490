// The instruction set that this file is being compiled for.
//
// The build compiles each `*.isa.cpp` file as it is, for the baseline, and on x86-64 again with
// OX_TARGET_AVX2 and with OX_TARGET_AVX512 defined. Such a file, and each header of its kernels, is
//
//   #include ...
//   OX_BEGIN_TARGET
//   namespace ordinal_ext::kernel::OX_ISA { ... }
//   OX_END_TARGET
//
// Only what lies between the two macros may use the wider instructions. Inline functions and
// templates from elsewhere thus stay baseline code, whichever copy the linker keeps.
#pragma once

#include "isa/dispatch.h"

#if defined(OX_TARGET_AVX512)
#define OX_ISA avx512
#define OX_FEATURES OX_AVX512
#elif defined(OX_TARGET_AVX2)
#define OX_ISA avx2
#define OX_FEATURES OX_AVX2
#else
#define OX_ISA baseline
#endif

#define OX_PRAGMA_TEXT(text) _Pragma(#text)
#define OX_PRAGMA(text) OX_PRAGMA_TEXT(text)

#if !defined(OX_FEATURES)
#define OX_BEGIN_TARGET
#define OX_END_TARGET
#elif defined(__clang__)
#define OX_BEGIN_TARGET \
  OX_PRAGMA(clang attribute push(__attribute__((target(OX_FEATURES))), apply_to = function))
#define OX_END_TARGET OX_PRAGMA(clang attribute pop)
#else
#define OX_BEGIN_TARGET OX_PRAGMA(GCC push_options) OX_PRAGMA(GCC target(OX_FEATURES))
#define OX_END_TARGET OX_PRAGMA(GCC pop_options)
#endif

// A tile's accumulators stay in registers only if its helpers are inlined and its loops unrolled.
#define OX_INLINE [[gnu::always_inline]] inline
#define OX_INLINE_LAMBDA __attribute__((always_inline))
#define OX_UNROLL OX_PRAGMA(GCC unroll 16)
