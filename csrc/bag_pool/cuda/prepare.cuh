// The forward pass's first launch, which tabulates the bags and packs the filters side by side.
#pragma once

#include <functional>

#include "bag_pool/cuda/problem.h"
#include "bag_pool/cuda/tile.cuh"

namespace ordinal_ext::cuda {

struct Extent {
  int64_t rows;
  int64_t subtiles;
};

// Where the results go, beside the table of bags. A null one is not made.
struct Prepared {
  Extent* block_sums;       // scratch, [count_block_sums]
  int64_t* first_subtiles;  // [bags + 1]: of each bag, counting those of all bags end to end
  Chunk* packed_filters;    // [groups, filter_tiles, steps], each as in a `Stage`
  int tile_filters;
  int filter_tiles;
  int steps;
  bool tf32;
};

inline int64_t count_block_sums(int64_t bags) { return bags / kBlockThreads; }

// Throws if a filter is too large for the kernels.
void check_depth(const bag_pool::Problem& problem);

// Queues that launch: see `prepare` in tabulate.cuh.
using Preparation = std::function<void(const Prepared&)>;

// For bags that offsets and lengths give. It writes `params.table`, unless that is null.
Preparation prepare_given_bags(const bag_pool::ForwardParams& params, const Context& context);

// The problem of the op itself.
ForwardProblem forward_problem(const bag_pool::ForwardParams& params);

void pool(const ForwardProblem& problem, const Preparation& prepare, const Context& context);

}  // namespace ordinal_ext::cuda
