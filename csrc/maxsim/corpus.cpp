#include "maxsim/corpus.h"

#include "common/check.h"
#include "common/threads.h"

namespace ordinal_ext::maxsim {

CorpusIndex::CorpusIndex(const Corpus& corpus)
    : corpus_(corpus), spacing_(corpus.count / kMaxStarts + 1) {
  for (int64_t group = 0; group < corpus.groups; ++group) {
    if (corpus.layout == Layout::Offsets) check_ends(group);
    if (corpus.layout == Layout::Lengths) add_up_lengths(group);
  }
}

void CorpusIndex::check_ends(int64_t group) const {
  const int64_t first = corpus_.offsets(group, 0), last = corpus_.offsets(group, corpus_.count);
  OX_CHECK(first == 0, "document_offsets must start at 0, but document_offsets[0] is ", first);
  OX_CHECK(last == corpus_.rows, "document_offsets must end at the ", corpus_.rows,
           " rows of documents, but document_offsets[", corpus_.count, "] is ", last);
}

void CorpusIndex::add_up_lengths(int64_t group) {
  int64_t end = 0;
  for (int64_t first = 0; first < corpus_.count; first += spacing_) {
    starts_.push_back(end);
    for (int64_t id = first; id < std::min(first + spacing_, corpus_.count); ++id) {
      OX_CHECK(!__builtin_add_overflow(end, checked_length(group, id, corpus_.rows), &end),
               "the sum of document_lengths overflows");
    }
  }
  OX_CHECK(end == corpus_.rows, "document_lengths must sum to the ", corpus_.rows,
           " rows of documents, but they sum to ", end);
}

int64_t CorpusIndex::checked_length(int64_t group, int64_t id, int64_t room) const {
  if (!corpus_.lengths.exists()) return room;
  const int64_t length = corpus_.lengths(group, id);
  OX_CHECK(0 <= length && length <= room, "document_lengths[", id, "] is ", length,
           ", but must be in the range 0..", room, ", the rows that there are for that document");
  return length;
}

Document CorpusIndex::locate(int64_t group, int64_t id) const {
  const int64_t rows = corpus_.rows, origin = group * corpus_.group_stride;
  if (corpus_.layout == Layout::Padded) {
    return {(group * corpus_.count + id) * rows, checked_length(group, id, rows),
            origin + id * corpus_.document_stride};
  }
  int64_t first, end = rows;
  if (corpus_.layout == Layout::Lengths) {
    first = starts_[group * ceil_div(corpus_.count, spacing_) + id / spacing_];
    for (int64_t before = id - id % spacing_; before < id; ++before)
      first += corpus_.lengths(group, before);
  } else {
    first = corpus_.offsets(group, id), end = corpus_.offsets(group, id + 1);
    OX_CHECK(0 <= first && first <= end && end <= rows,
             "document_offsets must not decrease or leave the range 0..", rows,
             ", but document_offsets[", id, "] is ", first, " and document_offsets[", id + 1,
             "] is ", end);
  }
  return {group * rows + first, checked_length(group, id, end - first),
          origin + first * corpus_.row_stride};
}

void CorpusIndex::check_every_document() const {
  if (corpus_.layout == Layout::Lengths) return;  // adding them up did
  for (int64_t group = 0; group < corpus_.groups; ++group) {
    for (int64_t id = 0; id < corpus_.count; ++id) locate(group, id);
  }
}

int64_t checked_id(const Problem& problem, int64_t query, int64_t column) {
  const int64_t id = problem.document_id(query, column), count = problem.documents.count;
  OX_CHECK(kNone <= id && id < count, "candidates[", query, ", ", column, "] is ", id,
           ", but must be -1 or the id of one of the ", count, " documents");
  return id;
}

}  // namespace ordinal_ext::maxsim
