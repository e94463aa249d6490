#pragma once

#include "bag_max/params.h"
#include "bag_max/screening.h"
#include "common/threads.h"

namespace ordinal_ext::bag_max {

// Both throw if the offsets or lengths are wrong.
void forward_on_cpu(const ForwardParams& params, const Threads& threads);
void backward_on_cpu(const BackwardParams& params, const Threads& threads);

// For the whole process.
void set_screening(ScreenProduct product);
// What screening has done since the last call.
ScreenCounts take_screen_counts();

}  // namespace ordinal_ext::bag_max
