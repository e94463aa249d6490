// These only queue kernels. A bad id, offset or length trips a device-side assertion.
#pragma once

#include "common/cuda/context.h"
#include "maxsim/params.h"

namespace ordinal_ext::cuda {

void run_maxsim(const maxsim::ForwardParams& params, const Context& context);
void run_maxsim(const maxsim::BackwardParams& params, const Context& context);

}  // namespace ordinal_ext::cuda
