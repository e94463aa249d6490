// What every back end of the Pos@Top loss is given.
#pragma once

#include <cstdint>

#include "common/dtype.h"

namespace ordinal_ext::pos_at_top_loss {

// Arrays are contiguous, and [rows, tasks]. Both results are double for Float64 scores, and float
// otherwise. Back ends do their arithmetic in double, and round once.
struct Params {
  FloatArray scores;
  IntArray integer_labels;  // one of these two is absent
  FloatArray real_labels;
  int64_t rows, tasks;
  int64_t ignore_index;
  double margin;  // finite
  int64_t top_k;  // at least 1, and at most `rows` unless that is 0
  bool mean;

  void* loss;      // one element
  void* gradient;  // the derivative of `loss`; uninitialised

  // What a task's sum is divided by, among `scored_tasks` that have both classes.
  OX_HOST_DEVICE double divisor(int64_t positives, int64_t scored_tasks) const {
    return mean ? double(positives) * double(scored_tasks) : 1;
  }
};

// 1 for a positive, -1 for a negative and 0 for an ignored entry.
template <class Sign, class Label>
OX_HOST_DEVICE inline Sign sign_of(Label label, Label ignore_index) {
  return label == ignore_index ? 0 : label > 0 ? 1 : -1;
}

// `gap` is `margin + θ - score`. A NaN is active, so that it reaches the loss.
OX_HOST_DEVICE inline bool is_active(double gap) { return !(gap <= 0); }

// A negative that may be among its task's top k. It has no padding, so a copy reads nothing unset.
template <class Real>
struct __attribute__((packed, aligned(sizeof(Real)))) Candidate {
  Real score;
  int64_t row;

  // A total order, in which NaN is highest and the lower row wins a tie.
  OX_HOST_DEVICE bool outranks(const Candidate& other) const {
    const bool is_nan = score != score, other_is_nan = other.score != other.score;
    if (score == other.score || (is_nan && other_is_nan)) return row < other.row;
    return is_nan || score > other.score;
  }
};

}  // namespace ordinal_ext::pos_at_top_loss
