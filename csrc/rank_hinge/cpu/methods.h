// The two ways to the hinge on the CPU. They give the same gradient, bit for bit.
#pragma once

#include "common/threads.h"
#include "isa/dispatch.h"
#include "rank_hinge/params.h"

namespace ordinal_ext::rank_hinge {

// The quick way, for all pairs of finite scores that are not doubles. It returns false for any
// other input, a rank out of range included, and where so many scores crowd together that it would
// be slow.
OX_PER_ISA(bool run_binned(const Params& params, const Threads& threads))

// Takes any input, in O(N log N) time or less.
void run_sorted(const Params& params, const Threads& threads);

}  // namespace ordinal_ext::rank_hinge
