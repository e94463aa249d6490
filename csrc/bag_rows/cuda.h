#pragma once

#include "bag_rows/params.h"
#include "common/cuda/context.h"

namespace ordinal_ext::cuda {

void list_bag_rows(const bag_rows::MaskParams& params, const Context& context);
void list_bag_rows(const bag_rows::BatchParams& params, const Context& context);

}  // namespace ordinal_ext::cuda
