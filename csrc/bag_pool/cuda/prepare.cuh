// The forward pass's first launch, which tabulates the bags and packs the filters side by side.
#pragma once

#include "bag_pool/cuda/tile.cuh"
#include "bag_pool/params.h"
#include "common/cuda/context.h"

namespace ordinal_ext::cuda {

struct Extent {
  int64_t rows;
  int64_t granules;
};

// Where the results go. A null one is not made.
struct Prepared {
  int64_t* table;           // as in `ForwardParams`
  int64_t* first_granules;  // [bags + 1]: of each bag, counting those of all bags end to end
  Chunk* packed_filters;    // [groups, filter_tiles, steps], each as in a `Stage`
  Extent* block_sums;       // scratch, [count_block_sums]
  int tile_filters;
  int filter_tiles;
  int steps;
  bool tf32;
};

int64_t count_block_sums(const bag_pool::Bags& bags);

// Throws if a filter is too large for the kernels.
void check_depth(const bag_pool::Problem& problem);

void prepare(const bag_pool::Problem& problem, const Prepared& prepared, const Context& context);

}  // namespace ordinal_ext::cuda
