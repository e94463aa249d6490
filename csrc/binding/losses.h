// The loss ops up to the point where back ends differ: checks, outputs and parameters. Each op
// gives its gradient with its loss.
#pragma once

#include <torch/csrc/stable/library.h>

#include <tuple>

#include "binding/tensors.h"
#include "cnnpor_loss/params.h"
#include "pos_at_top_loss/params.h"
#include "rank_hinge/params.h"

namespace ordinal_ext::binding {

struct RankHingeCall {
  RankHingeCall(const Tensor& scores, const Tensor& ranks, int64_t num_ranks, double margin,
                bool aligned, bool mean, bool bridge_gaps, int64_t ignore_index);

  rank_hinge::Params params;
  std::vector<Tensor> inputs;          // what `params` points into
  std::tuple<Tensor, Tensor> outputs;  // loss, gradient
};

struct CnnporLossCall {
  // `hinge` was made with the number of the logits' columns as its `num_ranks`.
  CnnporLossCall(const RankHingeCall& hinge, const Tensor& logits,
                 const OptionalTensor& class_weight, const OptionalTensor& sample_weight,
                 const OptionalTensor& paired, double hinge_weight);

  cnnpor_loss::Params params{};
  std::vector<Tensor> inputs;
  // loss, the logits' gradient, the scores' gradient, each row's factor on its cross-entropy
  std::tuple<Tensor, Tensor, Tensor, Tensor> outputs;
};

struct PosAtTopLossCall {
  PosAtTopLossCall(const Tensor& scores, const Tensor& labels, double margin, int64_t top_k,
                   bool mean, int64_t ignore_index);

  pos_at_top_loss::Params params{};
  std::vector<Tensor> inputs;
  std::tuple<Tensor, Tensor> outputs;  // loss, gradient
};

// The K of logits that are [N, K].
int64_t count_grades(const Tensor& logits);

// The three ops, for a back end with a static `run(input, params)` for each kind of parameters.
template <class Backend>
class LossOps {
 public:
  template <class Library>
  static void implement(Library& library) {
    library.impl("rank_hinge", TORCH_BOX(&rank_hinge));
    library.impl("cnnpor_loss", TORCH_BOX(&cnnpor_loss));
    library.impl("pos_at_top_loss", TORCH_BOX(&pos_at_top_loss));
  }

 private:
  static std::tuple<Tensor, Tensor> rank_hinge(const Tensor& scores, const Tensor& ranks,
                                               int64_t num_ranks, double margin, bool aligned,
                                               bool mean, bool bridge_gaps, int64_t ignore_index) {
    const RankHingeCall call(scores, ranks, num_ranks, margin, aligned, mean, bridge_gaps,
                             ignore_index);
    Backend::run(scores, call.params);
    return call.outputs;
  }

  static std::tuple<Tensor, Tensor, Tensor, Tensor> cnnpor_loss(
      const Tensor& logits, const Tensor& scores, const Tensor& ranks,
      const OptionalTensor& class_weight, const OptionalTensor& sample_weight,
      const OptionalTensor& paired, double hinge_weight, double margin, bool aligned, bool mean,
      bool bridge_gaps, int64_t ignore_index) {
    const RankHingeCall hinge(scores, ranks, count_grades(logits), margin, aligned, mean,
                              bridge_gaps, ignore_index);
    const CnnporLossCall call(hinge, logits, class_weight, sample_weight, paired, hinge_weight);
    Backend::run(logits, call.params);
    return call.outputs;
  }

  static std::tuple<Tensor, Tensor> pos_at_top_loss(const Tensor& scores, const Tensor& labels,
                                                    double margin, int64_t top_k, bool mean,
                                                    int64_t ignore_index) {
    const PosAtTopLossCall call(scores, labels, margin, top_k, mean, ignore_index);
    Backend::run(scores, call.params);
    return call.outputs;
  }
};

}  // namespace ordinal_ext::binding
