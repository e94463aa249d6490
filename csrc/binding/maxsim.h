// `maxsim` and its gradient up to the point where back ends differ: checks, outputs and parameters.
#pragma once

#include <torch/csrc/stable/library.h>

#include <tuple>

#include "binding/tensors.h"
#include "maxsim/params.h"

namespace ordinal_ext::binding {

// The arguments that both ops share, in the shapes of maxsim/params.h. `offsets` and `lengths` may
// be on the CPU, wherever the documents are.
struct MaxsimInputs {
  const Tensor& queries;
  const Tensor& documents;
  const OptionalTensor& offsets;
  const OptionalTensor& lengths;
  const OptionalTensor& candidates;
};

// Unless they are kept, the winners have no rows.
struct MaxsimCall {
  MaxsimCall(const MaxsimInputs& given, const OptionalTensor& query_mask,
             const OptionalTensor& document_mask, bool keeps_winners, bool allow_tf32);

  maxsim::ForwardParams params;
  std::vector<Tensor> inputs;          // contiguous copies that `params` points into
  std::tuple<Tensor, Tensor> outputs;  // scores, winners
};

// An unwanted gradient has the shape [0].
struct MaxsimBackwardCall {
  MaxsimBackwardCall(const MaxsimInputs& given, const Tensor& grad_scores, const Tensor& winners,
                     bool wants_queries, bool wants_documents);

  maxsim::BackwardParams params;
  std::vector<Tensor> inputs;
  std::tuple<Tensor, Tensor> outputs;  // the gradients of the queries and the documents
};

// The two ops, for a back end with a static `run(given, call)` for each kind of call.
template <class Backend>
class MaxsimOps {
 public:
  template <class Library>
  static void implement(Library& library) {
    library.impl("maxsim", TORCH_BOX(&forward));
    library.impl("maxsim_backward", TORCH_BOX(&backward));
  }

 private:
  using Pair = std::tuple<Tensor, Tensor>;

  static Pair forward(const Tensor& queries, const Tensor& documents, const OptionalTensor& offsets,
                      const OptionalTensor& lengths, const OptionalTensor& candidates,
                      const OptionalTensor& query_mask, const OptionalTensor& document_mask,
                      bool keeps_winners, bool allow_tf32) {
    const MaxsimInputs given{queries, documents, offsets, lengths, candidates};
    MaxsimCall call(given, query_mask, document_mask, keeps_winners, allow_tf32);
    Backend::run(given, call);
    return call.outputs;
  }

  static Pair backward(const Tensor& queries, const Tensor& documents,
                       const OptionalTensor& offsets, const OptionalTensor& lengths,
                       const OptionalTensor& candidates, const Tensor& grad_scores,
                       const Tensor& winners, bool wants_queries, bool wants_documents) {
    const MaxsimInputs given{queries, documents, offsets, lengths, candidates};
    MaxsimBackwardCall call(given, grad_scores, winners, wants_queries, wants_documents);
    Backend::run(given, call);
    return call.outputs;
  }
};

}  // namespace ordinal_ext::binding
