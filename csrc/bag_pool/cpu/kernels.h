// The entries of the kernels that are compiled once per instruction set.
#pragma once

#include <vector>

#include "bag_pool/bags.h"
#include "bag_pool/params.h"
#include "common/threads.h"
#include "isa/dispatch.h"

namespace ordinal_ext::bag_pool {

OX_PER_ISA(void forward(const ForwardParams&, const std::vector<Bag>&, const Threads&))
OX_PER_ISA(void backward(const BackwardParams&, const std::vector<Bag>&, const Threads&))

}  // namespace ordinal_ext::bag_pool
