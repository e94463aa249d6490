#pragma once

#include "cnnpor_loss/params.h"
#include "common/cuda/context.h"

namespace ordinal_ext::cuda {

// Only queues kernels. A bad rank or sample weight trips a device-side assertion.
void run_loss(const cnnpor_loss::Params& params, const Context& context);

}  // namespace ordinal_ext::cuda
