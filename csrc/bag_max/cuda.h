#pragma once

#include "bag_max/params.h"
#include "common/cuda/context.h"

namespace ordinal_ext::cuda {

// These only queue kernels. Bad offsets or lengths trip a device-side assertion.
void run_bag_max(const bag_max::ForwardParams& params, const Context& context);
void run_bag_max(const bag_max::BackwardParams& params, const Context& context);

}  // namespace ordinal_ext::cuda
