// Deals the forward pass into tasks. The kept rows of queries are the pooling's filters, and
// documents are its bags.
#pragma once

#include <algorithm>
#include <vector>

#include "bag_pool/cpu/plan.h"
#include "common/range.h"
#include "maxsim/params.h"

OX_BEGIN_TARGET
namespace ordinal_ext::maxsim::OX_ISA {

namespace pooling = bag_pool::OX_ISA;

// A batch is a run of queries that meet the same documents, and whose kept rows a thread can hold
// at once; or one query that has more. A task is some batches against some columns. It computes
// whole scores, so no way of cutting changes a bit.
class Plan {
 public:
  struct Task {
    Range batches, columns;
  };

  Plan(const ForwardParams& params, const Threads& available, int64_t real_bytes)
      : columns_(params.columns) {
    list_rows(params);
    const Corpus& corpus = params.documents;
    const int64_t mean_length = corpus.layout == Layout::Padded
                                    ? corpus.rows
                                    : ceil_div(corpus.rows, std::max<int64_t>(corpus.count, 1));
    const pooling::Workload work{real_bytes,    params.features,        1,
                                 kMaxDocuments, columns_ * mean_length, corpus.rows};
    threads = available.limited_to(double(work.windows) * rows.size() * (work.depth + 8),
                                   pooling::kProductsPerThread);

    const int64_t fair_share = ceil_div(rows.size(), ceil_div(threads.count, columns_));
    const int64_t room = std::clamp<int64_t>(fair_share, 64, pooling::Blocking::most_filters(work));
    list_batches(params, room);
    blocking = {work, most_filters};

    const int64_t batches = batch_starts_.size() - 1;
    const int64_t wanted = threads.count == 1 ? 1 : pooling::kTasksPerThread * threads.count;
    const int64_t documents = std::clamp<int64_t>(kTaskRows / (mean_length + 1), 1, kMaxDocuments);
    column_parts_ = std::clamp(ceil_div(wanted, batches), ceil_div(columns_, documents), columns_);
    const int64_t fitting = documents / ceil_div(columns_, column_parts_);
    batch_parts_ = std::clamp(ceil_div(wanted, column_parts_), ceil_div(batches, fitting), batches);
  }

  int64_t tasks() const { return batch_parts_ * column_parts_; }

  Task task(int64_t number) const {
    return {Range::part(batch_starts_.size() - 1, batch_parts_, number / column_parts_),
            Range::part(columns_, column_parts_, number % column_parts_)};
  }

  Range queries_of(Range batches) const {
    return {batch_starts_[batches.begin], batch_starts_[batches.end]};
  }
  // Places in `rows`.
  Range rows_of(Range queries) const {
    return {row_starts_[queries.begin], row_starts_[queries.end]};
  }

  std::vector<int64_t> rows;  // that are kept, counted over all queries
  int64_t most_filters = 1;
  pooling::Blocking blocking;
  Threads threads;

 private:
  // These bound a thread's scratch space.
  static constexpr int64_t kMaxDocuments = 256, kTaskRows = 1 << 17;  // of a task
  static constexpr int64_t kMaxQueries = 1024;                        // of a batch

  void list_rows(const ForwardParams& params) {
    for (int64_t query = 0; query < params.query_count; ++query) {
      for (int64_t row = 0; row < params.query_rows; ++row) {
        if (!params.query_mask.exists() || params.query_mask(query, row))
          rows.push_back(query * params.query_rows + row);
      }
      row_starts_.push_back(rows.size());
    }
  }

  void list_batches(const ForwardParams& params, int64_t room) {
    const int64_t alike = params.candidates.exists() ? 1 : params.queries_per_group();
    for (int64_t first = 0, end; first < params.query_count; first = end) {
      const int64_t limit = std::min(round_up(first + 1, alike), first + kMaxQueries);
      for (end = first + 1; end < limit && rows_of({first, end + 1}).size() <= room;) ++end;
      batch_starts_.push_back(end);
      most_filters = std::max(most_filters, std::min(rows_of({first, end}).size(), room));
    }
  }

  const int64_t columns_;
  std::vector<int64_t> row_starts_{0};    // of each query, in `rows`
  std::vector<int64_t> batch_starts_{0};  // in queries
  int64_t batch_parts_, column_parts_;
};

}  // namespace ordinal_ext::maxsim::OX_ISA
OX_END_TARGET
