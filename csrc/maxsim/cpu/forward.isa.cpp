// The forward pass: the pooling's kernels find a block's maxima, which are added up at once.
#include <algorithm>
#include <limits>
#include <utility>
#include <vector>

#include "bag_pool/cpu/block_pooler.h"
#include "maxsim/cpu/bags.h"
#include "maxsim/cpu/kernels.h"
#include "maxsim/cpu/plan.h"

OX_BEGIN_TARGET
namespace ordinal_ext::maxsim::OX_ISA {

// One thread's.
template <class Real>
class Worker {
 public:
  Worker(const ForwardParams& params, const CorpusIndex& index, const Plan& plan)
      : params_(params),
        plan_(plan),
        convert_(params.dtype),
        documents_(params, index),
        pooler_(plan.blocking, documents_.reader<Real>(), plan.most_filters) {}

  void run(const Plan::Task& task) {
    columns_ = task.columns;
    queries_ = plan_.queries_of(task.batches);
    int64_t most_rows = 0;
    documents_.clear();
    for (int64_t batch = task.batches.begin; batch < task.batches.end; ++batch) {
      const Range queries = plan_.queries_of({batch, batch + 1});
      most_rows = std::max(most_rows, plan_.rows_of(queries).size());
      for (int64_t column = columns_.begin; column < columns_.end; ++column)
        documents_.add(queries.begin, column);
    }
    start_scores();
    // Only a very long query takes several passes.
    for (int64_t skipped = 0; skipped < most_rows; skipped += plan_.most_filters)
      add_pass(task.batches.begin, skipped);
    write_scores();
  }

 private:
  double* totals_of(int64_t query) { return &totals_[(query - queries_.begin) * columns_.size()]; }

  int64_t* winners_of(int64_t query, int64_t column) const {
    return params_.winners + (query * params_.columns + column) * params_.query_rows;
  }

  void start_scores() {
    totals_.assign(queries_.size() * columns_.size(), 0);
    for (int64_t query = queries_.begin; query < queries_.end && params_.winners; ++query)
      std::fill(winners_of(query, columns_.begin), winners_of(query, columns_.end), kNone);
  }

  void write_scores() {
    for (int64_t query = queries_.begin; query < queries_.end; ++query) {
      Real* scores = static_cast<Real*>(params_.scores) + query * params_.columns;
      const double* total = totals_of(query);
      for (int64_t column = columns_.begin; column < columns_.end; ++column, ++total) {
        const bool pads = params_.document_id(query, column) == kNone;
        scores[column] = pads ? -std::numeric_limits<Real>::infinity() : Real(*total);
      }
    }
  }

  // For each batch, as many of its rows as are held at once, from row `skipped` on.
  void add_pass(int64_t first_batch, int64_t skipped) {
    const int64_t width = columns_.size();
    pooling::BlockCursor cursor(plan_.blocking, documents_.ends, width, 0, documents_.ends.back());
    while (cursor.advance()) {
      const std::vector<pooling::Segment>& segments = cursor.block().segments;
      const int64_t batch = first_batch + segments[0].bag / width;
      const Range queries = plan_.queries_of({batch, batch + 1}), all = plan_.rows_of(queries);
      const Range rows = all & Range{all.begin + skipped, all.begin + skipped + plan_.most_filters};
      if (rows.size() <= 0) continue;
      take_rows(rows);
      pooler_.pool(documents_.bags, cursor);
      if (!cursor.block().ends_segments()) continue;
      for (size_t s = 0; s < segments.size(); ++s)
        add_maxima(queries, segments[s].bag, pooler_.winners(s));
    }
  }

  void take_rows(Range rows) {
    if (std::exchange(held_, rows) == rows) return;
    const int64_t features = params_.features, *kept = &plan_.rows[rows.begin];
    if (convert_.is_identity() && kept[rows.size() - 1] - kept[0] < rows.size()) {
      const Real* in_place = static_cast<const Real*>(params_.queries) + kept[0] * features;
      return pooler_.take_filters(in_place, rows.size());
    }
    Real* copy = filters_.reserve(plan_.most_filters * features);
    for (int64_t r = 0; r < rows.size(); ++r)
      convert_.read(params_.queries, kept[r] * features, 1, features, copy + r * features);
    pooler_.take_filters(copy, rows.size());
  }

  void add_maxima(Range queries, int64_t bag, pooling::Winners<Real> found) {
    const int64_t place = bag % columns_.size();
    for (int64_t query = queries.begin; query < queries.end; ++query) {
      const Range rows = plan_.rows_of({query, query + 1}) & held_;
      double total = totals_of(query)[place];
      for (int64_t r = rows.begin; r < rows.end; ++r) total += found.values[r - held_.begin];
      totals_of(query)[place] = total;
      if (!params_.winners) continue;
      int64_t* winners = winners_of(query, columns_.begin + place);
      const int64_t first_row = query * params_.query_rows;
      for (int64_t r = rows.begin; r < rows.end; ++r)
        winners[plan_.rows[r] - first_row] =
            documents_.stored_row(bag, found.indices[r - held_.begin]);
    }
  }

  const ForwardParams& params_;
  const Plan& plan_;
  const pooling::Converter<Real> convert_;
  DocumentBags documents_;
  pooling::BlockPooler<Real> pooler_;
  Range queries_{}, columns_{};  // of the task
  Range held_{};                 // the places in `Plan::rows` of the pooler's filters
  Buffer<Real> filters_;
  std::vector<double> totals_;  // [queries, columns]
};

template <class Real>
void forward_as(const ForwardParams& params, const CorpusIndex& index, const Threads& threads) {
  if (params.query_count == 0 || params.columns == 0) return;
  const Plan plan(params, threads, sizeof(Real));
  plan.threads.share(plan.tasks(), [&](TaskQueue& queue) {
    Worker<Real> worker(params, index, plan);
    for (int64_t task; queue.pop(task);) worker.run(plan.task(task));
  });
}

void forward(const ForwardParams& params, const CorpusIndex& index, const Threads& threads) {
  (params.dtype == DType::Float64 ? forward_as<double> : forward_as<float>)(params, index, threads);
}

}  // namespace ordinal_ext::maxsim::OX_ISA
OX_END_TARGET
