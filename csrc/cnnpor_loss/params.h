// What every back end of CNNPOR's loss is given.
#pragma once

#include <cmath>
#include <cstdint>

#include "rank_hinge/params.h"

namespace ordinal_ext::cnnpor_loss {

// Arrays are contiguous. The logits are doubles exactly if the scores are, and so are the results.
struct Params {
  // Its `size` is N, its `num_ranks` is K, and its two results become those of the whole loss.
  rank_hinge::Params hinge;
  FloatArray logits;         // [N, K]
  FloatArray class_weight;   // [K], or absent
  FloatArray sample_weight;  // [N], or absent; values not yet checked
  const uint8_t* paired;     // [N], or null
  double hinge_weight;       // the paper's C

  void* logit_gradient;  // [N, K]; uninitialised
  void* row_weights;     // [N], each row's factor on its cross-entropy; uninitialised

  // If so, the hinge runs on a copy of the ranks in which those rows are ignored.
  OX_HOST_DEVICE bool hides_rows_from_hinge() const { return paired || sample_weight.data; }

  // What the sum of the weighted cross-entropies is divided by.
  OX_HOST_DEVICE double divisor(double total_weight) const {
    return hinge.mean && total_weight != 0 ? total_weight : 1;
  }
};

OX_HOST_DEVICE inline bool is_valid_weight(double weight) {
  return (weight >= 0) & (weight < INFINITY);
}

}  // namespace ordinal_ext::cnnpor_loss
