// A task's documents as the pooling's bags, which are read where they lie.
#pragma once

#include <vector>

#include "bag_pool/cpu/blocks.h"
#include "bag_pool/cpu/operands.h"
#include "common/check.h"
#include "maxsim/corpus.h"

OX_BEGIN_TARGET
namespace ordinal_ext::maxsim::OX_ISA {

class DocumentBags {
 public:
  DocumentBags(const Problem& problem, const CorpusIndex& index)
      : problem_(problem), index_(index) {
    const Corpus& corpus = problem.documents;
    pooling_.dtype = corpus.dtype;
    pooling_.window = 1;
    pooling_.bags.layout = Layout::Padded;  // so that `order` counts each bag's own rows
    pooling_.bags.x = corpus.data;
    pooling_.bags.features = problem.features;
    pooling_.bags.row_stride = corpus.row_stride;
    pooling_.bags.feature_stride = corpus.feature_stride;
  }

  template <class Real>
  bag_pool::OX_ISA::WindowReader<Real> reader() const {
    return {pooling_, problem_.dtype};
  }

  void clear() { bags.clear(), ends.clear(), kept_ = 0; }

  // Adds the document that `query` meets in `column`; for kNone, an empty bag.
  void add(int64_t query, int64_t column) {
    const int64_t group = query / problem_.queries_per_group();
    const int64_t id = checked_id(problem_, query, column);
    const Document document = id == kNone ? Document{} : index_.locate(group, id);
    bag_pool::Bag bag{kept_, document.length, document.first_element};
    if (problem_.documents.mask.exists()) bag.length = list_kept_rows(group, id, document.length);
    OX_CHECK(bag.length <= kMaxRows, "document ", id, " has ", bag.length,
             " rows, but may have at most ", kMaxRows);
    bags.push_back(bag);
    ends.push_back(kept_ += bag.length);
  }

  // The row of its document that is row `index` of a bag.
  int64_t stored_row(int64_t bag, int64_t index) const {
    return pooling_.bags.order ? order_[bags[bag].first_row + index] : index;
  }

  std::vector<bag_pool::Bag> bags;
  std::vector<int64_t> ends;  // of each bag's rows, counted bag after bag

 private:
  static constexpr int64_t kMaxRows = bag_pool::OX_ISA::BlockCursor::kMaxSegment;

  int64_t list_kept_rows(int64_t group, int64_t id, int64_t rows) {
    if (int64_t(order_.size()) < kept_ + rows) order_.resize(kept_ + rows);
    pooling_.bags.order = order_.data();
    const IntTensor mask = problem_.documents.mask;  // no store can alias a copy
    int64_t *listed = order_.data() + kept_, count = 0;
    for (int64_t row = 0; row < rows; ++row) {
      listed[count] = row;
      count += mask(group, id, row) != 0;
    }
    return count;
  }

  const Problem& problem_;
  const CorpusIndex& index_;
  bag_pool::Problem pooling_{};
  std::vector<int64_t> order_;
  int64_t kept_ = 0;
};

}  // namespace ordinal_ext::maxsim::OX_ISA
OX_END_TARGET
