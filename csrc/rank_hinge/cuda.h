#pragma once

#include "common/cuda/context.h"
#include "rank_hinge/params.h"

namespace ordinal_ext::cuda {

// Only queues kernels. A rank out of range trips a device-side assertion.
void run_loss(const rank_hinge::Params& params, const Context& context);

}  // namespace ordinal_ext::cuda
