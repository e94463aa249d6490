// These only queue kernels. Bad offsets or lengths trip a device-side assertion.
#pragma once

#include "bag_pool/params.h"
#include "common/cuda/context.h"

namespace ordinal_ext::cuda {

// The bags must come from `Bags::use_table`, unless `params.table` is there to be written.
void run_bag_pool(const bag_pool::ForwardParams& params, const Context& context);

// The bags must come from `Bags::use_table`.
void run_bag_pool(const bag_pool::BackwardParams& params, const Context& context);

}  // namespace ordinal_ext::cuda
