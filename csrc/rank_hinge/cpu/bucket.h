// The scores of one rank, and which ranks pair.
#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "rank_hinge/params.h"

namespace ordinal_ext::rank_hinge {

// A rank that is present. Ignored scores have the rank `num_ranks`.
struct Bucket {
  int64_t rank, begin, end;
  int64_t partners_above = 0, partners_below = 0;  // the sizes of the buckets it pairs with

  int64_t size() const { return end - begin; }
};

// Sets each bucket's partners, and returns what the loss is divided by.
inline double link_buckets(const Params& params, std::vector<Bucket>& buckets) {
  double pairs = 0;
  for (size_t b = 1; b < buckets.size(); ++b) {
    Bucket &low = buckets[b - 1], &high = buckets[b];
    if (high.rank == params.num_ranks) break;
    if (high.rank != low.rank + 1 && !params.bridge_gaps) continue;
    low.partners_above = high.size();
    high.partners_below = low.size();
    pairs += params.aligned ? std::min(low.size(), high.size()) : double(low.size()) * high.size();
  }
  return params.mean && pairs > 0 ? pairs : 1;
}

}  // namespace ordinal_ext::rank_hinge
