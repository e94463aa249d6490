// The bag ops up to the point where back ends differ: checks, outputs and parameters.
#pragma once

#include <torch/csrc/stable/library.h>

#include <tuple>

#include "bag_pool/params.h"
#include "binding/tensors.h"

namespace ordinal_ext::binding {

// The arguments that the forward and backward ops share. With a packed `x`, `offsets` and `lengths`
// together mean bags with holes between them. Each may be on the CPU, wherever `x` is.
struct BagPoolInputs {
  const Tensor& x;
  const Tensor& weight;
  const OptionalTensor& offsets;
  const OptionalTensor& lengths;
  int64_t padding;
  int64_t activation;
  OptionalTensor order = std::nullopt;
  int64_t groups = 1;
  OptionalTensor table = std::nullopt;  // from the forward op, in place of offsets and lengths
};

struct BagPoolCall {
  BagPoolCall(const BagPoolInputs& given, const OptionalTensor& bias, std::optional<int64_t> top,
              bool wide, bool allow_tf32);

  bag_pool::ForwardParams params;
  std::vector<Tensor> inputs;                  // what `params` points into
  std::tuple<Tensor, Tensor, Tensor> outputs;  // values, indices, table
};

// `values` may be absent where there is no activation. An unwanted gradient has the shape [0].
struct BagPoolBackwardCall {
  BagPoolBackwardCall(const BagPoolInputs& given, const Tensor& grad_values,
                      const OptionalTensor& values, const Tensor& indices, bool wants_x,
                      bool wants_weight, bool wants_bias);

  bag_pool::BackwardParams params;
  std::vector<Tensor> inputs;
  std::tuple<Tensor, Tensor, Tensor> outputs;  // the gradients of x, weight and bias
};

// The two ops, for a back end with a static `run(given, call)` for each kind of call.
template <class Backend>
class BagPoolOps {
 public:
  template <class Library>
  static void implement(Library& library) {
    library.impl("bag_pool", TORCH_BOX(&bag_pool));
    library.impl("bag_pool_backward", TORCH_BOX(&bag_pool_backward));
  }

 private:
  using Triple = std::tuple<Tensor, Tensor, Tensor>;

  template <class Call, class... Arguments>
  static Triple run(const BagPoolInputs& given, const Arguments&... arguments) {
    Call call(given, arguments...);
    Backend::run(given, call);
    return call.outputs;
  }

  static Triple bag_pool(const Tensor& x, const Tensor& weight, const OptionalTensor& bias,
                         const OptionalTensor& offsets, const OptionalTensor& lengths,
                         const OptionalTensor& order, int64_t padding, int64_t activation,
                         std::optional<int64_t> top, int64_t groups, bool wide, bool allow_tf32) {
    return run<BagPoolCall>({x, weight, offsets, lengths, padding, activation, order, groups}, bias,
                            top, wide, allow_tf32);
  }

  static Triple bag_pool_backward(const Tensor& grad_values, const OptionalTensor& values,
                                  const Tensor& indices, const Tensor& x, const Tensor& weight,
                                  const Tensor& table, const OptionalTensor& order, int64_t padding,
                                  int64_t activation, int64_t groups, bool wants_x,
                                  bool wants_weight, bool wants_bias) {
    return run<BagPoolBackwardCall>(
        {x, weight, std::nullopt, std::nullopt, padding, activation, order, groups, table},
        grad_values, values, indices, wants_x, wants_weight, wants_bias);
  }
};

}  // namespace ordinal_ext::binding
