#pragma once

#include "common/threads.h"
#include "maxsim/params.h"

namespace ordinal_ext::maxsim {

// Both throw if an offset, a length or a candidate that they read is wrong.
void forward_on_cpu(const ForwardParams& params, const Threads& threads);
void backward_on_cpu(const BackwardParams& params, const Threads& threads);

}  // namespace ordinal_ext::maxsim
