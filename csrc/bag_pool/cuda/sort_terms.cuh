// The terms of the gradient of x, sorted by the row that they go to. A term is one tap of one
// winner: its gradient times those weights of its filter.
#pragma once

#include "bag_pool/cuda/winners.cuh"

namespace ordinal_ext::cuda {

// A warp adds up one slice of the sorted terms.
inline constexpr int kSliceTerms = 128;

// The terms of some consecutive bags. Unless bags overlap, each has whole slices of its own or lies
// in one slice, so the order of its sums does not depend on the other bags.
struct TermList {
  int64_t first_bag;
  int64_t bag_places;  // a bag's terms, and the padding after them
  int64_t size;
  const uint64_t* keys;   // sorted stably
  const int64_t* places;  // that the terms had before

  // A term that adds nothing has an even key, which puts it just after its bag's last row.
  __device__ __forceinline__ static uint64_t key_of_row(int64_t row) { return 2 * row + 1; }
  __device__ __forceinline__ static uint64_t key_of_none(int64_t end_row) { return 2 * end_row; }
  __device__ __forceinline__ static bool has_row(uint64_t key) { return key % 2; }
  __device__ __forceinline__ static int64_t row_of(uint64_t key) { return key / 2; }
};

// The term at a place before the sort.
struct Term {
  __device__ __forceinline__ Term(const BackwardProblem& problem, const TermList& list,
                                  int64_t place) {
    const int64_t in_bag = place % list.bag_places, winner_in_bag = in_bag / problem.window;
    bag = list.first_bag + place / list.bag_places;
    filter = winner_in_bag / problem.top;
    winner = bag * problem.filters * problem.top + winner_in_bag;
    tap = static_cast<int>(in_bag % problem.window);
  }

  int64_t bag;
  int64_t filter;  // of its group; past the last in the padding
  int64_t winner;
  int tap;
};

int64_t count_bag_places(const BackwardProblem& problem);

// The problem must have filters.
TermList sort_terms(const BackwardProblem& problem, int64_t first_bag, int64_t bags,
                    const Context& context);

}  // namespace ordinal_ext::cuda
