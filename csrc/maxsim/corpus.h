// Finds and checks, on the host, where a document's rows are. The time does not depend on the size
// of the corpus, unless it is packed and has only lengths.
#pragma once

#include <cstdint>
#include <vector>

#include "maxsim/params.h"

namespace ordinal_ext::maxsim {

struct Document {
  int64_t first_row;      // among all rows of all groups, as in a contiguous corpus
  int64_t length;         // with its masked rows
  int64_t first_element;  // its offset from `Corpus::data`
};

// Each method throws, naming the value, if what it reads is not what the layout asks for.
class CorpusIndex {
 public:
  explicit CorpusIndex(const Corpus& corpus);

  Document locate(int64_t group, int64_t id) const;
  void check_every_document() const;

 private:
  static constexpr int64_t kMaxStarts = 1 << 16;

  void check_ends(int64_t group) const;
  void add_up_lengths(int64_t group);
  int64_t checked_length(int64_t group, int64_t id, int64_t room) const;

  const Corpus& corpus_;
  // With only lengths, the first row of every `spacing_`-th document, group after group.
  std::vector<int64_t> starts_;
  int64_t spacing_;
};

// `Problem::document_id`. Throws unless it is kNone or in range.
int64_t checked_id(const Problem& problem, int64_t query, int64_t column);

}  // namespace ordinal_ext::maxsim
