// Some columns of the scores, as a problem of pooling: a document is a bag, and a query's rows are
// filters. Queries that meet the same documents make one group, and so share one read of them.
#pragma once

#include <numeric>

#include "bag_rows/cuda/list_kept_rows.cuh"
#include "maxsim/cuda/corpus.cuh"

namespace ordinal_ext::cuda {

inline int64_t queries_sharing_documents(const maxsim::Problem& problem) {
  return problem.candidates.exists() ? 1 : problem.queries_per_group();
}

// The bags are [groups, count], and the filters [group_queries, query_rows]. This is their locator,
// and their mask.
struct Columns {
  static constexpr int kBagsPerThread = 1;
  using Entry = Document;

  // Takes the table from the workspace. The problem must have queries.
  Columns(const maxsim::Problem& problem, const CorpusIndex& corpus, int64_t first, int64_t count,
          const Context& context)
      : corpus(corpus),
        candidates(problem.candidates),
        first(first),
        count(count),
        query_rows(problem.query_rows),
        group_queries(queries_sharing_documents(problem)),
        corpus_group_queries(problem.queries_per_group()),
        bags(problem.query_count / group_queries * count) {
    std::tie(table, origins, order) = context.allocate_together<int64_t, int64_t, int64_t>(
        2 * (bags + 1), bags, corpus.mask.exists() ? bags * corpus.rows : 0);
    if (!corpus.mask.exists()) order = nullptr;
  }

  RowStorage storage() const { return {corpus.dtype, origins}; }

  Problem pooling(const maxsim::Problem& given) const {
    Problem problem{};
    problem.dtype = given.dtype;
    problem.bags = {order ? Layout::Padded : Layout::Holes,
                    corpus.data,
                    bags,
                    order ? corpus.rows : count_rows(corpus),
                    given.features,
                    std::gcd(corpus.groups > 1 ? corpus.group_stride : 0, corpus.document_stride),
                    corpus.row_stride,
                    corpus.feature_stride};
    problem.bags.order = order;
    problem.bags.use_table(table);
    problem.weight = given.queries;
    problem.filters = group_queries * query_rows;
    problem.window = 1;
    problem.groups = given.query_count / group_queries;
    problem.wide = given.dtype != given.scores_dtype();
    return problem;
  }

  __host__ __device__ int64_t* lengths() const { return table + bags + 1; }

  // Where the pooling has the first maximum of this query and column.
  __device__ __forceinline__ int64_t first_maximum(int64_t query, int64_t column) const {
    return (bag_of(query, column) * group_queries + query % group_queries) * query_rows;
  }
  __device__ __forceinline__ int64_t bag_of(int64_t query, int64_t column) const {
    return query / group_queries * count + column - first;
  }
  __device__ __forceinline__ int64_t query_of(int64_t bag) const {
    return bag / count * group_queries;
  }
  __device__ __forceinline__ int64_t column_of(int64_t bag) const { return first + bag % count; }
  __device__ __forceinline__ int64_t corpus_group_of(int64_t bag) const {
    return query_of(bag) / corpus_group_queries;
  }
  __device__ __forceinline__ int64_t id_of(int64_t bag) const {
    return candidates.exists() ? candidates(query_of(bag), column_of(bag)) : column_of(bag);
  }

  // A bad id has no rows here, and is rejected by `locate`.
  __device__ __forceinline__ MaskOfBag mask_of(int64_t bag) const {
    const int64_t id = id_of(bag), *strides = corpus.mask.strides;
    if (id < 0 || id >= corpus.count) return {};
    return {corpus.mask.elements, corpus_group_of(bag) * strides[0] + id * strides[1], strides[2]};
  }

  __device__ __forceinline__ Document locate(int64_t bag) const {
    const int64_t id = id_of(bag);
    if (id < maxsim::kNone || id >= corpus.count) {
      reject(
          "candidates[%lld, %lld] is %lld, but must be -1 or the id of one of the %lld documents\n",
          query_of(bag), column_of(bag), id, corpus.count);
    }
    if (id < 0 || id >= corpus.count) return {};
    Document document = corpus.locate(corpus_group_of(bag), id);
    if (order) document.length = lengths()[bag];
    return document;
  }

  __device__ __forceinline__ void write(int64_t bag, const Document& document,
                                        int64_t /*rows_before*/) const {
    table[bag] = document.first_row;
    lengths()[bag] = document.length;
    origins[bag] = document.origin;
  }

  __device__ __forceinline__ void finish(int64_t /*rows*/) const { corpus.check_ends(); }

  CorpusIndex corpus;
  maxsim::IntTensor candidates;
  int64_t first, count;  // of the columns
  int64_t query_rows;
  int64_t group_queries;
  int64_t corpus_group_queries;
  int64_t bags;
  int64_t* table;    // see `ForwardParams::table`; its last column is not set
  int64_t* origins;  // [bags]
  int64_t* order;    // [bags, rows], with a mask: the kept rows
};

}  // namespace ordinal_ext::cuda
