// Finds the op's own bags, and checks their offsets and lengths. This mirrors bag_pool/bags.cpp.
#include "bag_pool/cuda/prepare.cuh"
#include "bag_pool/cuda/tabulate.cuh"
#include "common/check.h"

namespace ordinal_ext::cuda {
namespace {

__device__ __forceinline__ void check_ends(const Bags& bags, int64_t sum_of_lengths) {
  if (bags.layout == Layout::Lengths && sum_of_lengths != bags.rows) {
    reject("lengths must sum to the %lld rows of x, but they sum to %lld\n", bags.rows,
           sum_of_lengths);
  }
  if (!bags.offsets.data) return;
  const int64_t first = bags.offsets[0], last = bags.offsets[bags.count];
  const bool covers = bags.layout == Layout::Offsets;
  if (covers ? first != 0 : first < 0) {
    reject("offsets must start at 0, but offsets[0] is %lld\n", first);
  }
  if (covers ? last != bags.rows : last > bags.rows) {
    reject("offsets must end at the %lld rows of x, but offsets[%lld] is %lld\n", bags.rows,
           bags.count, last);
  }
}

__device__ __forceinline__ int64_t checked_length(const Bags& bags, int64_t bag) {
  int64_t room = bags.rows;
  if (bags.offsets.data) {
    const int64_t begin = bags.offsets[bag], end = bags.offsets[bag + 1];
    if (begin > end) {
      reject("offsets must not decrease, but offsets[%lld] is %lld and offsets[%lld] is %lld\n",
             bag, begin, bag + 1, end);
    }
    // Offsets that rise but leave x are rejected by `check_ends`, and must not overflow first.
    room = begin < 0 || end > bags.rows ? bags.rows : end - begin;
  }
  const int64_t length = bags.lengths.data ? bags.lengths[bag] : room;
  if (length < 0 || length > room) {
    reject(
        "lengths[%lld] is %lld, but must be in the range 0..%lld, the rows that x has for that "
        "bag\n",
        bag, length, room);
  }
  return length;
}

struct GivenBags {
  static constexpr int kBagsPerThread = 8;

  struct Entry {
    int64_t length;
  };

  __device__ __forceinline__ Entry locate(int64_t bag) const { return {checked_length(bags, bag)}; }

  __device__ __forceinline__ void write(int64_t bag, Entry entry, int64_t rows_before) const {
    if (!table) return;
    table[bag] = bags.layout == Layout::Padded    ? bag * bags.rows
                 : bags.layout == Layout::Lengths ? rows_before
                                                  : bags.offsets[bag];
    table[bags.count + 1 + bag] = entry.length;
  }

  __device__ __forceinline__ void finish(int64_t rows) const {
    check_ends(bags, rows);
    if (!table) return;
    table[bags.count] = bags.total_rows();
    table[2 * bags.count + 1] = 0;
  }

  Bags bags;
  int64_t* table;
};

}  // namespace

void check_depth(const Problem& problem) {
  OX_CHECK(std::max(problem.window, problem.depth()) <= WindowElement::kMaxDepth,
           "weight has a window of ", problem.window, " rows of ", problem.bags.features,
           " features, but on CUDA a filter has at most ", WindowElement::kMaxDepth, " elements");
}

Preparation prepare_given_bags(const bag_pool::ForwardParams& params, const Context& context) {
  return [&params, &context](const Prepared& prepared) {
    prepare(params, GivenBags{params.bags, params.table}, prepared, context);
  };
}

ForwardProblem forward_problem(const bag_pool::ForwardParams& params) {
  ForwardProblem problem{params, {params.dtype}, params.bags.total_rows()};
  if (params.table) problem.bags.use_table(params.table);
  return problem;
}

}  // namespace ordinal_ext::cuda
