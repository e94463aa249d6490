// The ops that turn `mask` and `batch` into the order of rows that `bag_pool` follows. Both work
// along the last dimension, and keep any others.
#pragma once

#include <torch/csrc/stable/library.h>

#include <tuple>

#include "bag_rows/params.h"
#include "binding/tensors.h"

namespace ordinal_ext::binding {

struct MaskRowsCall {
  explicit MaskRowsCall(const Tensor& mask);

  bag_rows::MaskParams params;
  Tensor input;                        // what `params` points into
  std::tuple<Tensor, Tensor> outputs;  // order, lengths
};

struct BatchRowsCall {
  BatchRowsCall(const Tensor& batch, int64_t num_bags);

  bag_rows::BatchParams params;
  Tensor input;
  std::tuple<Tensor, Tensor> outputs;  // order, offsets
};

// The two ops, for a back end with a static `run(input, params)` for each kind of parameters.
template <class Backend>
class BagRowsOps {
 public:
  template <class Library>
  static void implement(Library& library) {
    library.impl("mask_rows", TORCH_BOX(&mask_rows));
    library.impl("batch_rows", TORCH_BOX(&batch_rows));
  }

 private:
  static std::tuple<Tensor, Tensor> mask_rows(const Tensor& mask) {
    const MaskRowsCall call(mask);
    Backend::run(mask, call.params);
    return call.outputs;
  }

  static std::tuple<Tensor, Tensor> batch_rows(const Tensor& batch, int64_t num_bags) {
    const BatchRowsCall call(batch, num_bags);
    Backend::run(batch, call.params);
    return call.outputs;
  }
};

}  // namespace ordinal_ext::binding
