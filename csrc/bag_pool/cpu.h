#pragma once

#include "bag_pool/cpu/screening.h"
#include "bag_pool/params.h"
#include "common/threads.h"

namespace ordinal_ext::bag_pool {

// Both throw if the offsets or lengths are wrong.
void forward_on_cpu(const ForwardParams& params, const Threads& threads);
void backward_on_cpu(const BackwardParams& params, const Threads& threads);

}  // namespace ordinal_ext::bag_pool
