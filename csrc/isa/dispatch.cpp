#include "isa/dispatch.h"

#include <algorithm>
#include <atomic>

#include "common/platform.h"

#if defined(__x86_64__)
#include <cpuid.h>
#endif

namespace ordinal_ext {
namespace {

struct Features {
  bool avx2 = false, avx512 = false, vnni = false, amx = false;
};

// `__builtin_cpu_supports` needs a library that clang-cl does not link, and may not know F16C.
Features read_features() {
  Features has;
#if defined(__x86_64__)
  const auto all = [](unsigned bits, unsigned wanted) { return (bits & wanted) == wanted; };
  unsigned eax, ebx, ecx, edx;
  if (!__get_cpuid(1, &eax, &ebx, &ecx, &edx) || !all(ecx, bit_OSXSAVE | bit_FMA | bit_F16C) ||
      !__get_cpuid_count(7, 0, &eax, &ebx, &ecx, &edx)) {
    return has;
  }
  // The system must also save the registers when it switches threads.
  constexpr unsigned kYmmState = 0x06, kZmmState = 0xe0, kAmxTilesAndInt8 = 3u << 24;
  unsigned saved, saved_high;
  __asm__ volatile("xgetbv" : "=a"(saved), "=d"(saved_high) : "c"(0));
  has.avx2 = all(saved, kYmmState) && all(ebx, bit_AVX2);
  has.avx512 = has.avx2 && all(saved, kZmmState) &&
               all(ebx, bit_AVX512F | bit_AVX512BW | bit_AVX512DQ | bit_AVX512VL);
  has.vnni = has.avx512 && all(ecx, bit_AVX512VNNI);
  has.amx = has.avx512 && all(edx, kAmxTilesAndInt8);
#endif
  return has;
}

// CPUID is slow in a virtual machine.
const Features& features() {
  static const Features found = read_features();
  return found;
}

}  // namespace

Isa best_isa() {
  return features().avx512 ? Isa::Avx512 : features().avx2 ? Isa::Avx2 : Isa::Baseline;
}

bool has_vnni() { return features().vnni; }

bool has_amx() {
#if defined(OX_COMPILES_AMX)
  static const bool granted = features().amx && request_amx_permission();
  return granted;
#else
  return false;
#endif
}

static std::atomic<Isa> active{best_isa()};

Isa active_isa() { return active; }

void cap_isa(Isa cap) { active = std::min(cap, best_isa()); }

}  // namespace ordinal_ext
