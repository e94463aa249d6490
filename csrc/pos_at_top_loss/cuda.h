#pragma once

#include "common/cuda/context.h"
#include "pos_at_top_loss/params.h"

namespace ordinal_ext::cuda {

// Only queues kernels.
void run_loss(const pos_at_top_loss::Params& params, const Context& context);

}  // namespace ordinal_ext::cuda
