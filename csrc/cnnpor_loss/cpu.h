#pragma once

#include "cnnpor_loss/params.h"
#include "common/threads.h"
#include "isa/dispatch.h"

namespace ordinal_ext::cnnpor_loss {

OX_PER_ISA(void run(const Params& params, const Threads& threads))

// Throws if a rank is out of range, or a sample weight is negative or not finite.
inline void run_on_cpu(const Params& params, const Threads& threads) {
  OX_DISPATCH(run(params, threads));
}

}  // namespace ordinal_ext::cnnpor_loss
