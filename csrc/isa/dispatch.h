// Which instruction sets this processor has, and how to call the code compiled for the one in use.
#pragma once

#define OX_AVX2 "avx2,fma,f16c"
#define OX_AVX512 "avx2,fma,f16c,avx512f,avx512bw,avx512dq,avx512vl"

// Older compilers come with assemblers that do not know AMX.
#if defined(__x86_64__) && __has_include(<amxint8intrin.h>)
#define OX_COMPILES_AMX
#endif

// Declares a function that a `*.isa.cpp` file defines, in the namespace OX_ISA within this one.
#define OX_PER_ISA(...) \
  namespace baseline {  \
  __VA_ARGS__;          \
  }                     \
  namespace avx2 {      \
  __VA_ARGS__;          \
  }                     \
  namespace avx512 {    \
  __VA_ARGS__;          \
  }

// Makes a call to such a function: OX_DISPATCH(forward(params)).
#if defined(__x86_64__)
#define OX_DISPATCH(...)                                                           \
  (::ordinal_ext::active_isa() == ::ordinal_ext::Isa::Avx512 ? avx512::__VA_ARGS__ \
   : ::ordinal_ext::active_isa() == ::ordinal_ext::Isa::Avx2 ? avx2::__VA_ARGS__   \
                                                             : baseline::__VA_ARGS__)
#else
#define OX_DISPATCH(...) baseline::__VA_ARGS__
#endif

namespace ordinal_ext {

// Each includes those before it.
enum class Isa { Baseline, Avx2, Avx512 };

Isa best_isa();
bool has_vnni();
// The first call asks the system to let this process use the tile registers.
bool has_amx();

Isa active_isa();
// Uses `cap`, or the best there is if that is lower.
void cap_isa(Isa cap);

}  // namespace ordinal_ext
