#pragma once

#include "bag_rows/params.h"

namespace ordinal_ext::bag_rows {

// These touch a few bytes for each row that the pooling multiplies, so one thread is enough.
void list_on_cpu(const MaskParams& params);
void list_on_cpu(const BatchParams& params);

}  // namespace ordinal_ext::bag_rows
