// Finds and checks, on the device, where a document's rows are. This mirrors maxsim/corpus.cpp.
#pragma once

#include "bag_pool/cuda/tabulate.cuh"
#include "maxsim/params.h"

namespace ordinal_ext::cuda {

struct Document {
  int64_t first_row;  // among all rows of all groups, as in a contiguous corpus
  int64_t length;
  int64_t origin;  // its offset from `Corpus::data`
};

inline int64_t count_rows(const maxsim::Corpus& corpus) {
  return corpus.groups * corpus.rows * (corpus.layout == Layout::Padded ? corpus.count : 1);
}

struct CorpusIndex : maxsim::Corpus {
  // With only lengths, the first row of every `spacing`-th document: [groups, group_starts].
  int64_t* starts;
  int64_t group_starts;
  int64_t spacing;

  __device__ __forceinline__ int64_t checked_length(int64_t group, int64_t id, int64_t room) const {
    const int64_t length = lengths.exists() ? lengths(group, id) : room;
    if (length < 0 || length > room) {
      reject(
          "document_lengths[%lld] is %lld, but must be in the range 0..%lld, the rows that there "
          "are for that document\n",
          id, length, room);
    }
    return length;
  }

  __device__ __forceinline__ Document locate(int64_t group, int64_t id) const {
    const int64_t origin = group * group_stride;
    if (layout == Layout::Padded) {
      return {(group * count + id) * rows, checked_length(group, id, rows),
              origin + id * document_stride};
    }
    int64_t first, end = rows;
    if (layout == Layout::Lengths) {
      first = starts[group * group_starts + id / spacing];
      for (int64_t before = id - id % spacing; before < id; ++before) {
        first += lengths(group, before);
      }
    } else {
      first = offsets(group, id), end = offsets(group, id + 1);
      if (first < 0 || first > end || end > rows) {
        reject(
            "document_offsets must not decrease or leave the range 0..%lld, but "
            "document_offsets[%lld] is %lld and document_offsets[%lld] is %lld\n",
            rows, id, first, id + 1, end);
        return {};
      }
    }
    return {group * rows + first, checked_length(group, id, end - first),
            origin + first * row_stride};
  }

  __device__ __forceinline__ void check_ends() const {
    if (layout != Layout::Offsets) return;
    for (int64_t group = 0; group < groups; ++group) {
      const int64_t first = offsets(group, 0), last = offsets(group, count);
      if (first != 0) {
        reject("document_offsets must start at 0, but document_offsets[0] is %lld\n", first);
      }
      if (last != rows) {
        reject(
            "document_offsets must end at the %lld rows of documents, but document_offsets[%lld] "
            "is %lld\n",
            rows, count, last);
      }
    }
  }
};

// The locator that makes `CorpusIndex::starts`. Each of its bags is `spacing` documents.
struct DocumentRuns {
  static constexpr int kBagsPerThread = 1;

  struct Entry {
    int64_t length;
  };

  __device__ __forceinline__ Entry locate(int64_t run) const {
    const int64_t group = run / corpus.group_starts;
    const int64_t begin = run % corpus.group_starts * corpus.spacing;
    Entry sum{};
    for (int64_t id = begin; id < min(begin + corpus.spacing, corpus.count); ++id) {
      sum.length += corpus.checked_length(group, id, corpus.rows);
    }
    return sum;
  }

  __device__ __forceinline__ void write(int64_t run, Entry entry, int64_t rows_before) const {
    const int64_t first = rows_before - run / corpus.group_starts * corpus.rows;
    corpus.starts[run] = first;
    if ((run + 1) % corpus.group_starts == 0 && first + entry.length != corpus.rows) {
      reject("document_lengths must sum to the %lld rows of documents, but they sum to %lld\n",
             corpus.rows, first + entry.length);
    }
  }

  __device__ __forceinline__ void finish(int64_t /*rows*/) const {}

  CorpusIndex corpus;
};

inline CorpusIndex index_corpus(const maxsim::Corpus& corpus, const Context& context) {
  constexpr int64_t kMostStarts = 1 << 16;
  CorpusIndex index{corpus};
  if (corpus.layout != Layout::Lengths) return index;
  index.spacing = corpus.count / kMostStarts + 1;
  index.group_starts = std::max<int64_t>(1, ceil_div(corpus.count, index.spacing));
  index.starts = context.allocate<int64_t>(corpus.groups * index.group_starts);
  tabulate(corpus.groups * index.group_starts, DocumentRuns{index}, context);
  return index;
}

}  // namespace ordinal_ext::cuda
