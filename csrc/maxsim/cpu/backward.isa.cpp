// The backward pass, which touches only the winning rows. Each row of a gradient has one owner,
// which adds its terms in a fixed order, so the thread count changes no bit.
#include <algorithm>
#include <cstring>
#include <utility>
#include <vector>

#include "bag_pool/cpu/backward_terms.h"
#include "common/range.h"
#include "maxsim/cpu/kernels.h"

OX_BEGIN_TARGET
namespace ordinal_ext::maxsim::OX_ISA {

namespace pooling = bag_pool::OX_ISA;

template <class Real>
OX_INLINE void add_scaled(Real scale, const Real* row, int64_t count, Real* sums) {
  int64_t i = 0;
  for (; i + kLanes<Real> <= count; i += kLanes<Real>)
    store(sums + i, multiply_add(broadcast(scale), load(row + i), load(sums + i)));
  for (; i < count; ++i) sums[i] = multiply_add(scale, row[i], sums[i]);
}

// Reads rows in place if it can, and otherwise one at a time into its own memory.
template <class Real>
class RowReader {
 public:
  RowReader(const void* array, pooling::Converter<Real> convert, int64_t features, int64_t stride)
      : array_(array), convert_(convert), features_(features), stride_(stride), copy_(features) {}

  const Real* row_at(int64_t element) const {
    if (convert_.is_identity() && stride_ == 1) return static_cast<const Real*>(array_) + element;
    convert_.read(array_, element, stride_, features_, copy_.data());
    return copy_.data();
  }

 private:
  const void* array_;
  const pooling::Converter<Real> convert_;
  const int64_t features_, stride_;
  Buffer<Real> copy_;
};

// One thread's work on the queries' gradient.
template <class Real>
class QuerySums {
 public:
  QuerySums(const BackwardParams& params, const CorpusIndex& index)
      : params_(params),
        index_(index),
        documents_(params.documents.data, {params.documents.dtype, params.dtype}, params.features,
                   params.documents.feature_stride) {}

  void write(int64_t query, Range rows) {
    const int64_t size = rows.size() * params_.features;
    sums_.assign(size, 0);
    // Sums move into double every so often, so that their error does not grow with the corpus.
    carried_.assign(params_.columns > kTermsPerCarry ? size : 0, 0);
    for (int64_t column = 0; column < params_.columns; ++column) {
      if (column > 0 && column % kTermsPerCarry == 0) {
        check_interrupt();
        for (int64_t i = 0; i < size; ++i) carried_[i] += std::exchange(sums_[i], 0);
      }
      add_document(query, rows, column);
    }
    for (size_t i = 0; i < carried_.size(); ++i) sums_[i] = carried_[i] + sums_[i];
    const int64_t first = (query * params_.query_rows + rows.begin) * params_.features;
    pooling::Converter<Real>(params_.dtype)
        .write(sums_.data(), size, params_.grad_queries, first, 1);
  }

 private:
  static constexpr int64_t kTermsPerCarry = 256;

  void add_document(int64_t query, Range rows, int64_t column) {
    const int64_t id = checked_id(params_, query, column), score = query * params_.columns + column;
    const Real scale = static_cast<const Real*>(params_.grad_scores)[score];
    if (id == kNone || scale == 0) return;
    const Document document = index_.locate(query / params_.queries_per_group(), id);
    const int64_t* winners = params_.winners + score * params_.query_rows;
    for (int64_t r = rows.begin; r < rows.end; ++r) {
      if (uint64_t(winners[r]) >= uint64_t(document.length)) continue;
      const int64_t element = document.first_element + winners[r] * params_.documents.row_stride;
      add_scaled(scale, documents_.row_at(element), params_.features,
                 sums_.data() + (r - rows.begin) * params_.features);
    }
  }

  const BackwardParams& params_;
  const CorpusIndex& index_;
  const RowReader<Real> documents_;
  std::vector<Real> sums_;
  std::vector<double> carried_;
};

template <class Real>
void query_gradients(const BackwardParams& params, const CorpusIndex& index,
                     const Threads& threads) {
  const int64_t fitting = ceil_div(pooling::kSumsBytes, params.features * sizeof(double));
  const int64_t parts = std::clamp(ceil_div(threads.count, params.query_count),
                                   ceil_div(params.query_rows, fitting), params.query_rows);
  threads.share(params.query_count * parts, [&](TaskQueue& queue) {
    QuerySums<Real> sums(params, index);
    for (int64_t task; queue.pop(task);)
      sums.write(task / parts, Range::part(params.query_rows, parts, task % parts));
  });
}

// The scores that have a gradient, in order of their document and then of themselves.
class ScoresByDocument {
 public:
  struct Entry {
    int64_t document;  // counted over all groups
    int64_t score;
  };

  template <class Real>
  ScoresByDocument(const BackwardParams& params, const Real* grad_scores) {
    const int64_t queries = params.queries_per_group(), count = params.documents.count;
    for (int64_t group = 0; group < params.documents.groups; ++group) {
      for (int64_t column = 0; column < params.columns; ++column) {
        for (int64_t query = group * queries; query < (group + 1) * queries; ++query) {
          const int64_t id = checked_id(params, query, column);
          const int64_t score = query * params.columns + column;
          if (id != kNone && grad_scores[score] != 0)
            entries_.push_back({group * count + id, score});
        }
      }
    }
    if (params.candidates.exists()) {
      std::sort(entries_.begin(), entries_.end(), [](const Entry& a, const Entry& b) {
        return std::pair(a.document, a.score) < std::pair(b.document, b.score);
      });
    }
    for (size_t e = 1; e <= entries_.size(); ++e) {
      if (e == entries_.size() || entries_[e].document != entries_[e - 1].document)
        starts_.push_back(e);
    }
  }

  int64_t documents() const { return starts_.size() - 1; }
  const Entry* begin(int64_t listed) const { return entries_.data() + starts_[listed]; }

 private:
  std::vector<Entry> entries_;
  std::vector<int64_t> starts_{0};
};

// One thread's work on the documents' gradient. A row gets a slot among the sums when it first
// wins.
template <class Real>
class DocumentSums {
 public:
  using Entry = ScoresByDocument::Entry;

  DocumentSums(const BackwardParams& params, const CorpusIndex& index)
      : params_(params),
        index_(index),
        queries_(params.queries, pooling::Converter<Real>(params.dtype), params.features, 1),
        convert_(params.documents.dtype) {}

  // Writes the winning rows of the one document of these scores.
  void write(const Entry* begin, const Entry* end) {
    const int64_t count = params_.documents.count, features = params_.features;
    const Document document = index_.locate(begin->document / count, begin->document % count);
    slots_.assign(document.length, kNone);
    rows_.clear();
    sums_.reserve(std::min(document.length, (end - begin) * params_.query_rows) * features);
    for (const Entry* entry = begin; entry < end; ++entry) {
      if ((entry - begin) % kScoresPerCheck == kScoresPerCheck - 1) check_interrupt();
      add_query(entry->score);
    }
    for (size_t slot = 0; slot < rows_.size(); ++slot) {
      convert_.write(&sums_[slot * features], features, params_.grad_documents,
                     (document.first_row + rows_[slot]) * features, 1);
    }
  }

 private:
  static constexpr int64_t kScoresPerCheck = 256;

  void add_query(int64_t score) {
    const int64_t rows = params_.query_rows, features = params_.features;
    const int64_t first = score / params_.columns * rows, *winners = params_.winners + score * rows;
    const Real scale = static_cast<const Real*>(params_.grad_scores)[score];
    for (int64_t r = 0; r < rows; ++r) {
      if (uint64_t(winners[r]) >= slots_.size()) continue;
      int64_t& slot = slots_[winners[r]];
      if (slot == kNone) {
        slot = rows_.size();
        rows_.push_back(winners[r]);
        std::fill_n(&sums_[slot * features], features, Real(0));
      }
      add_scaled(scale, queries_.row_at((first + r) * features), features, &sums_[slot * features]);
    }
  }

  const BackwardParams& params_;
  const CorpusIndex& index_;
  const RowReader<Real> queries_;
  const pooling::Converter<Real> convert_;
  std::vector<int64_t> slots_, rows_;  // each is the other's inverse
  Buffer<Real> sums_;
};

template <class Real>
void zero_document_gradients(const BackwardParams& params, const Threads& threads) {
  constexpr int64_t kBytesPerTask = 2 << 20;
  const Corpus& corpus = params.documents;
  const int64_t rows = corpus.rows * (corpus.layout == Layout::Padded ? corpus.count : 1);
  const int64_t bytes =
      corpus.groups * rows * params.features * pooling::Converter<Real>(corpus.dtype).bytes;
  threads.for_each(ceil_div(bytes, kBytesPerTask), [&](int64_t task) {
    const int64_t first = task * kBytesPerTask;
    std::memset(static_cast<char*>(params.grad_documents) + first, 0,
                std::min(kBytesPerTask, bytes - first));
  });
}

template <class Real>
void document_gradients(const BackwardParams& params, const CorpusIndex& index,
                        const Threads& threads) {
  index.check_every_document();  // or two could share a row
  const ScoresByDocument scores(params, static_cast<const Real*>(params.grad_scores));
  threads.share(scores.documents(), [&](TaskQueue& queue) {
    DocumentSums<Real> sums(params, index);
    for (int64_t listed; queue.pop(listed);)
      sums.write(scores.begin(listed), scores.begin(listed + 1));
  });
}

template <class Real>
void backward_as(const BackwardParams& params, const CorpusIndex& index, const Threads& available) {
  if (params.grad_documents) zero_document_gradients<Real>(params, available);
  const double values = double(params.query_count) * params.query_rows * params.features;
  if (values == 0) return;
  const Threads threads =
      available.limited_to(values * params.columns, pooling::kTermWorkPerThread);
  if (params.grad_queries) query_gradients<Real>(params, index, threads);
  if (params.grad_documents) document_gradients<Real>(params, index, threads);
}

void backward(const BackwardParams& params, const CorpusIndex& index, const Threads& threads) {
  (params.dtype == DType::Float64 ? backward_as<double> : backward_as<float>)(params, index,
                                                                              threads);
}

}  // namespace ordinal_ext::maxsim::OX_ISA
OX_END_TARGET
