// What every back end is given to list the rows of each bag, from a mask or from bag numbers.
// Arrays are contiguous, and outputs are uninitialised.
#pragma once

#include <cstdint>

#include "common/dtype.h"

namespace ordinal_ext::bag_rows {

struct MaskParams {
  IntArray mask;  // [bags, rows]
  int64_t bags;
  int64_t rows;
  int64_t* order;    // [bags, rows]: the rows that are kept, rising, and then the others, falling
  int64_t* lengths;  // [bags]: how many are kept
};

// Each sample is a problem of its own. There are several under vmap.
struct BatchParams {
  IntArray batch;  // [samples, rows]: each row's bag, not yet checked
  int64_t samples;
  int64_t rows;
  int64_t bags;
  int64_t* order;    // [samples, rows]: the rows, sorted stably by bag
  int64_t* offsets;  // [samples, bags + 1]: where each bag begins in `order`, and then `rows`
};

}  // namespace ordinal_ext::bag_rows
