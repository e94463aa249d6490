// What every back end of `maxsim` is given.
#pragma once

#include <cstdint>

#include "bag_pool/params.h"
#include "common/dtype.h"

namespace ordinal_ext::maxsim {

using bag_pool::Layout;

// The id that pads a list of candidates, and the winner where there is none.
inline constexpr int64_t kNone = -1;

// Integers in up to three dimensions, read where they lie.
struct IntTensor {
  IntArray elements;  // null if absent or empty
  int64_t strides[3];

  OX_HOST_DEVICE bool exists() const { return elements.data != nullptr; }
  OX_HOST_DEVICE int64_t operator()(int64_t i, int64_t j, int64_t k = 0) const {
    return elements[i * strides[0] + j * strides[1] + k * strides[2]];
  }
};

// `groups` sets of `count` documents: [groups, count, rows, features] if Padded, and otherwise
// [groups, rows, features]. The values of `offsets` and `lengths` are not yet checked.
struct Corpus {
  Layout layout;  // within each group
  DType dtype;
  const void* data;
  int64_t groups, count, rows;
  // In elements, and perhaps 0. `document_stride` is 0 unless Padded.
  int64_t group_stride, document_stride, row_stride, feature_stride;
  IntTensor offsets;  // [groups, count + 1]
  IntTensor lengths;  // [groups, count]
  IntTensor mask;     // [groups, count, rows]; only if Padded, and in place of `lengths`
};

// The queries divide into equal runs, one for each group of documents.
//
// Documents are converted to `dtype` as they are read. Theirs is the same, or else one of the two
// is float32 and the other a half one.
struct Problem {
  DType dtype;
  const void* queries;  // [query_count, query_rows, features], contiguous
  int64_t query_count, query_rows, features;
  Corpus documents;
  // [query_count, columns]: ids within the query's group, or kNone; not yet checked. If absent,
  // column c is document c.
  IntTensor candidates;
  int64_t columns;

  OX_HOST_DEVICE DType scores_dtype() const {
    return dtype == DType::Float64 ? dtype : DType::Float32;
  }
  OX_HOST_DEVICE int64_t queries_per_group() const { return query_count / documents.groups; }
  OX_HOST_DEVICE int64_t document_id(int64_t query, int64_t column) const {
    return candidates.exists() ? candidates(query, column) : column;
  }
};

// A score adds the maxima of its query's kept rows in double, in the order of those rows. It is 0
// for an empty query or document, and minus infinity for the candidate kNone.
struct ForwardParams : Problem {
  IntTensor query_mask;  // [query_count, query_rows]
  void* scores;          // [query_count, columns], uninitialised
  // Null, or [query_count, columns, query_rows], uninitialised: each maximum's row in its document,
  // counting masked rows too; or kNone.
  int64_t* winners;
  bool allow_tf32;
};

// Arrays are contiguous. A gradient is null if it is not wanted, and else uninitialised. A score
// whose gradient is exactly zero adds nothing, even where a row is not finite. There is no mask.
struct BackwardParams : Problem {
  const void* grad_scores;
  const int64_t* winners;  // from the forward pass, but not trusted to be in range
  void* grad_queries;
  void* grad_documents;  // in the shape and dtype of the documents
};

}  // namespace ordinal_ext::maxsim
