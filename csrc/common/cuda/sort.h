// A device-wide radix sort, compiled once because it is slow to compile.
#pragma once

#include <cstdint>

#include "common/cuda/context.h"

namespace ordinal_ext::cuda {

struct SortBuffers {
  uint64_t* keys;
  int64_t* values;
  uint64_t* spare_keys;
  int64_t* spare_values;
};

// How many bits it takes to write `value`.
inline int count_bits(uint64_t value) {
  int bits = 0;
  for (; value > 0; value >>= 1) ++bits;
  return bits;
}

// Sorts stably by bits [begin_bit, end_bit) of the keys. It may exchange an array for its spare.
void sort_pairs(const Context& context, SortBuffers& buffers, int64_t size, int begin_bit,
                int end_bit);

}  // namespace ordinal_ext::cuda
