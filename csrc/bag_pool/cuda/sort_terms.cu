// Small bags are each sorted within a block, in one launch. All others go through the radix sort.
#include "bag_pool/cuda/sort_terms.cuh"
#include "common/cuda/bitonic.cuh"
#include "common/cuda/sort.h"

namespace ordinal_ext::cuda {
namespace {

constexpr int kPlaceBits = 12;
constexpr int kMostBlockTerms = 1 << kPlaceBits;
constexpr int kFewestBlockTerms = 2 * kBlockThreads;

template <class T>
__device__ __forceinline__ uint64_t key_at(const BackwardProblem& problem, const TermList& list,
                                           int64_t place) {
  const Term term(problem, list, place);
  const BagRows rows(problem.bags, term.bag);
  if (term.filter < problem.filters) {
    const WinningWindow window(problem, rows, term.winner);
    const bool adds = winner_gradient<T>(problem, term.winner) != 0;
    if (adds && window.first_tap <= term.tap && term.tap < window.end_tap) {
      return TermList::key_of_row(rows.first + window.row + term.tap);
    }
  }
  return TermList::key_of_none(rows.first + rows.length);
}

template <class T>
__global__ void __launch_bounds__(kBlockThreads, resident_blocks())
    sort_terms_in_blocks(const BackwardProblem problem, const TermList list, int block_terms,
                         uint64_t* keys, int64_t* places) {
  uint64_t* entries = shared_memory<uint64_t[kMostBlockTerms]>();  // each a key and then its place
  const int64_t first = int64_t{blockIdx.x} * block_terms;
  const int size = static_cast<int>(min(list.size - first, int64_t{block_terms}));
  for (int i = threadIdx.x; i < size; i += kBlockThreads) {
    entries[i] = key_at<T>(problem, list, first + i) << kPlaceBits | i;
  }
  __syncthreads();
  bitonic_sort(size, static_cast<int>(list.bag_places), [&](int i, int j) {
    const uint64_t one = entries[i], other = entries[j];
    if (other < one) entries[i] = other, entries[j] = one;
  });
  for (int i = threadIdx.x; i < size; i += kBlockThreads) {
    keys[first + i] = entries[i] >> kPlaceBits;
    places[first + i] = first + entries[i] % kMostBlockTerms;
  }
}

template <class T>
__global__ void __launch_bounds__(kBlockThreads, resident_blocks())
    make_term_keys(const BackwardProblem problem, const TermList list, const SortBuffers buffers) {
  for (int64_t place = grid_thread(); place < list.size; place += grid_threads()) {
    buffers.keys[place] = key_at<T>(problem, list, place);
    buffers.values[place] = place;
  }
}

}  // namespace

int64_t count_bag_places(const BackwardProblem& problem) {
  const int64_t terms = problem.filters * problem.top * problem.window;
  if (problem.bags_overlap) return terms;
  if (terms > kMostBlockTerms) return ceil_div(terms, kSliceTerms) * kSliceTerms;
  return int64_t{1} << count_bits(terms - 1);
}

TermList sort_terms(const BackwardProblem& problem, int64_t first_bag, int64_t bags,
                    const Context& context) {
  const int64_t bag_places = count_bag_places(problem), size = bags * bag_places;
  const bool in_blocks = !problem.bags_overlap && bag_places <= kMostBlockTerms;
  const int64_t spares = in_blocks ? 0 : size;
  auto buffers = std::apply(
      [](auto*... arrays) { return SortBuffers{arrays...}; },
      context.allocate_together<uint64_t, int64_t, uint64_t, int64_t>(size, size, spares, spares));
  const TermList unsorted{first_bag, bag_places, size};
  with_element_type(problem.dtype, [&](auto zero) {
    using T = decltype(zero);
    if (in_blocks) {
      const int block_terms = std::max<int>(bag_places, kFewestBlockTerms);
      launch(context, sort_terms_in_blocks<T>,
             {ceil_div(size, block_terms), block_terms * sizeof(uint64_t)}, problem, unsorted,
             block_terms, buffers.keys, buffers.values);
    } else {
      launch(context, make_term_keys<T>, {striding_blocks(context, size)}, problem, unsorted,
             buffers);
      sort_pairs(context, buffers, size, 0, count_bits(2 * problem.bags.total_rows()));
    }
  });
  return {first_bag, bag_places, size, buffers.keys, buffers.values};
}

}  // namespace ordinal_ext::cuda
