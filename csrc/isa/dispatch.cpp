#include "isa/dispatch.h"

#include <algorithm>
#include <atomic>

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

static std::atomic<Isa> active{best_isa()};

Isa active_isa() { return active; }

void cap_isa(Isa cap) { active = std::min(cap, best_isa()); }

}  // namespace ordinal_ext
