#include "isa/dispatch.h"

#include <algorithm>
#include <atomic>

#if defined(OX_COMPILES_AMX)
#include <cpuid.h>
#include <sys/syscall.h>
#include <unistd.h>
#endif

#if defined(__x86_64__)
#define OX_CPU_HAS(feature) (__builtin_cpu_init(), __builtin_cpu_supports(feature))
#else
#define OX_CPU_HAS(feature) false
#endif

namespace ordinal_ext {

Isa best_isa() {
  if (!(OX_CPU_HAS("avx2") && OX_CPU_HAS("fma"))) return Isa::Baseline;
  const bool avx512 = OX_CPU_HAS("avx512f") && OX_CPU_HAS("avx512bw") && OX_CPU_HAS("avx512dq") &&
                      OX_CPU_HAS("avx512vl");
  return avx512 ? Isa::Avx512 : Isa::Avx2;
}

bool has_vnni() { return OX_CPU_HAS("avx512vnni"); }

bool has_amx() {
#if defined(OX_COMPILES_AMX)
  static const bool granted = [] {
    constexpr unsigned kTilesAndInt8 = 3u << 24;
    constexpr int kRequestPermission = 0x1023, kTileData = 18;
    unsigned eax, ebx, ecx, edx;
    return __get_cpuid_count(7, 0, &eax, &ebx, &ecx, &edx) &&
           (edx & kTilesAndInt8) == kTilesAndInt8 &&
           syscall(SYS_arch_prctl, kRequestPermission, kTileData) == 0;
  }();
  return granted;
#else
  return false;
#endif
}

static std::atomic<Isa> active{best_isa()};

Isa active_isa() { return active; }

void cap_isa(Isa cap) { active = std::min(cap, best_isa()); }

}  // namespace ordinal_ext
