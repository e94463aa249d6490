// `maxsim` is the pooling, and one more kernel in each direction.
#include "maxsim/cuda.h"
#include "maxsim/cuda/columns.cuh"

namespace ordinal_ext::cuda {
namespace {

template <class Real>
__device__ __forceinline__ Real score(const maxsim::ForwardParams& params, const Real* maxima,
                                      int64_t query, int64_t column) {
  if (params.document_id(query, column) == maxsim::kNone) return -Real(INFINITY);
  double sum = 0;
#pragma unroll 8
  for (int64_t row = 0; row < params.query_rows; ++row) {
    const Real maximum = maxima[row];
    if (!params.query_mask.exists() || params.query_mask(query, row)) sum += maximum;
  }
  return static_cast<Real>(sum);
}

// Writes these columns of the scores, and of the winners if they are wanted.
template <class Real>
__global__ void __launch_bounds__(kBlockThreads, resident_blocks())
    sum_maxima(const maxsim::ForwardParams params, const Columns columns, const Real* maxima,
               const int64_t* indices) {
  const int64_t scores = params.query_count * columns.count, rows = params.query_rows;
  for (int64_t i = grid_thread(); i < scores; i += grid_threads()) {
    const int64_t query = i / columns.count, column = columns.first + i % columns.count;
    static_cast<Real*>(params.scores)[query * params.columns + column] =
        score(params, maxima + columns.first_maximum(query, column), query, column);
  }
  if (!params.winners) return;
  for (int64_t i = grid_thread(); i < scores * rows; i += grid_threads()) {
    const int64_t query = i / rows / columns.count, row = i % rows;
    const int64_t column = columns.first + i / rows % columns.count;
    int64_t winner = indices[columns.first_maximum(query, column) + row];
    if (params.query_mask.exists() && !params.query_mask(query, row)) winner = maxsim::kNone;
    if (columns.order && winner != maxsim::kNone) {
      winner = columns.order[columns.bag_of(query, column) * columns.corpus.rows + winner];
    }
    params.winners[(query * params.columns + column) * rows + row] = winner;
  }
}

// Gives each winner its score's gradient, and lays both out as the pooling has them.
template <class Real>
__global__ void __launch_bounds__(kBlockThreads, resident_blocks())
    spread_gradients(const maxsim::BackwardParams params, const Columns columns, Real* gradients,
                     int64_t* indices) {
  const int64_t rows = params.query_rows, winners = params.query_count * params.columns * rows;
  for (int64_t i = grid_thread(); i < winners; i += grid_threads()) {
    const int64_t score = i / rows;
    const int64_t place =
        columns.first_maximum(score / params.columns, score % params.columns) + i % rows;
    gradients[place] = static_cast<const Real*>(params.grad_scores)[score];
    indices[place] = params.winners[i];
  }
}

// As many columns as keep the workspace small enough for the L2 cache; but enough that packing the
// queries again costs little.
template <class Real>
int64_t choose_pass_columns(const maxsim::ForwardParams& params, const Context& context) {
  constexpr int64_t kFewestColumns = 128, kTableEntries = 4;
  const maxsim::Corpus& corpus = params.documents;
  const int64_t bags = params.query_count / queries_sharing_documents(params);
  const int64_t maxima = params.query_count * params.query_rows;
  const int64_t integers = bags * (kTableEntries + (corpus.mask.exists() ? corpus.rows : 0)) +
                           (params.winners ? maxima : 0);
  const int64_t column_bytes = maxima * sizeof(Real) + integers * sizeof(int64_t);
  return std::max(context.attribute(cudaDevAttrL2CacheSize) / 3 / column_bytes, kFewestColumns);
}

template <class Real>
void score_columns(const maxsim::ForwardParams& params, const Columns& columns,
                   const Context& context) {
  const maxsim::Corpus& corpus = params.documents;
  if (columns.order) {
    list_rows_of_mask(columns, {columns.bags, corpus.rows, columns.order, columns.lengths()},
                      context);
  }
  const int64_t scores = params.query_count * columns.count, count = scores * params.query_rows;
  const auto [maxima, indices] =
      context.allocate_together<Real, int64_t>(count, params.winners ? count : 0);
  const int64_t mean_rows = corpus.layout == Layout::Padded
                                ? corpus.rows
                                : ceil_div(corpus.rows, std::max<int64_t>(corpus.count, 1));
  const ForwardProblem problem{{columns.pooling(params), nullptr, maxima,
                                params.winners ? indices : nullptr, nullptr, params.allow_tf32},
                               columns.storage(),
                               columns.bags * mean_rows};
  pool(
      problem, [&](const Prepared& prepared) { prepare(problem, columns, prepared, context); },
      context);
  launch(context, sum_maxima<Real>, {striding_blocks(context, params.winners ? count : scores)},
         params, columns, maxima, indices);
}

template <class Real>
void forward(const maxsim::ForwardParams& params, const Context& context) {
  const CorpusIndex corpus = index_corpus(params.documents, context);
  const int64_t pass_columns = choose_pass_columns<Real>(params, context);
  ReusedWorkspace workspace(context);
  for (int64_t first = 0; first < params.columns; first += pass_columns) {
    const Context pass = workspace.next_pass();
    const int64_t count = std::min(pass_columns, params.columns - first);
    score_columns<Real>(params, Columns(params, corpus, first, count, pass), pass);
  }
}

template <class Real>
void backward(const maxsim::BackwardParams& params, const Context& context) {
  const Columns columns(params, index_corpus(params.documents, context), 0, params.columns,
                        context);
  tabulate(columns.bags, columns, context);
  const int64_t winners = params.query_count * params.columns * params.query_rows;
  const auto [gradients, indices] = context.allocate_together<Real, int64_t>(winners, winners);
  launch(context, spread_gradients<Real>, {striding_blocks(context, winners)}, params, columns,
         gradients, indices);
  pool_backward({{columns.pooling(params), gradients, gradients, indices, params.grad_documents,
                  params.grad_queries, nullptr},
                 columns.storage(),
                 params.candidates.exists()},
                context);
}

}  // namespace

void run_maxsim(const maxsim::ForwardParams& params, const Context& context) {
  if (params.query_count == 0) return;
  (params.dtype == DType::Float64 ? forward<double> : forward<float>)(params, context);
}

void run_maxsim(const maxsim::BackwardParams& params, const Context& context) {
  if (params.query_count > 0) {
    (params.dtype == DType::Float64 ? backward<double> : backward<float>)(params, context);
  } else if (params.grad_documents) {
    const maxsim::Corpus& corpus = params.documents;
    context.fill_with_zeros(params.grad_documents,
                            count_rows(corpus) * params.features * bytes_of(corpus.dtype));
  }
}

}  // namespace ordinal_ext::cuda
