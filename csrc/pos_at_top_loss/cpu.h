#pragma once

#include "common/threads.h"
#include "isa/dispatch.h"
#include "pos_at_top_loss/params.h"

namespace ordinal_ext::pos_at_top_loss {

OX_PER_ISA(void run(const Params& params, const Threads& threads))

inline void run_on_cpu(const Params& params, const Threads& threads) {
  OX_DISPATCH(run(params, threads));
}

}  // namespace ordinal_ext::pos_at_top_loss
