// The entries of the kernels that are compiled once per instruction set.
#pragma once

#include "common/threads.h"
#include "isa/dispatch.h"
#include "maxsim/corpus.h"

namespace ordinal_ext::maxsim {

OX_PER_ISA(void forward(const ForwardParams&, const CorpusIndex&, const Threads&))
OX_PER_ISA(void backward(const BackwardParams&, const CorpusIndex&, const Threads&))

}  // namespace ordinal_ext::maxsim
