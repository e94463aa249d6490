#include "binding/losses.h"

#include <algorithm>
#include <cmath>

#include "common/check.h"

namespace ordinal_ext::binding {
namespace {

bool is_column_of(const Tensor& column, const Tensor& vector) {
  return column.dim() == 2 && vector.dim() == 1 && column.size(0) == vector.size(0) &&
         column.size(1) == 1;
}

bool have_one_shape(const Tensor& a, const Tensor& b) {
  return a.sizes().equals(b.sizes()) || is_column_of(a, b) || is_column_of(b, a);
}

ScalarType result_type(DType dtype) {
  return dtype == DType::Float64 ? ScalarType::Double : ScalarType::Float;
}

FloatArray float_array(const Tensor& contiguous, const char* name) {
  return {contiguous.const_data_ptr(), float_dtype(contiguous, name)};
}

}  // namespace

RankHingeCall::RankHingeCall(const Tensor& scores, const Tensor& ranks, int64_t num_ranks,
                             double margin, bool aligned, bool mean, bool bridge_gaps,
                             int64_t ignore_index)
    : inputs{contiguous(scores), contiguous(ranks)} {
  params.dtype = float_dtype(scores, "scores");
  params.ranks = int_array(inputs[1], "ranks");
  check_same_device(ranks, "ranks", scores, "scores");
  OX_CHECK(have_one_shape(scores, ranks), "scores and ranks must have the same shape, but have ",
           shape_name(scores), " and ", shape_name(ranks));
  OX_CHECK(1 <= num_ranks && num_ranks <= rank_hinge::kMaxRanks, "num_ranks is ", num_ranks,
           ", but must be in the range 1..", rank_hinge::kMaxRanks);
  OX_CHECK(std::isfinite(margin), "margin must be finite, but is ", margin);

  const ScalarType real = result_type(params.dtype);
  const Tensor loss = allocate(scores, {}, real), gradient = allocate(scores, scores.sizes(), real);
  outputs = {loss, gradient};

  params.scores = inputs[0].const_data_ptr();
  params.size = scores.numel();
  params.num_ranks = num_ranks;
  params.ignore_index = ignore_index;
  params.margin = margin;
  params.aligned = aligned;
  params.mean = mean;
  params.bridge_gaps = bridge_gaps;
  params.loss = loss.mutable_data_ptr();
  params.gradient = gradient.mutable_data_ptr();
}

int64_t count_grades(const Tensor& logits) {
  OX_CHECK(logits.dim() == 2 && 1 <= logits.size(1) && logits.size(1) <= rank_hinge::kMaxRanks,
           "logits must be [N, K] with K in the range 1..", rank_hinge::kMaxRanks, ", but is ",
           shape_name(logits));
  return logits.size(1);
}

CnnporLossCall::CnnporLossCall(const RankHingeCall& hinge, const Tensor& logits,
                               const OptionalTensor& class_weight,
                               const OptionalTensor& sample_weight, const OptionalTensor& paired,
                               double hinge_weight) {
  const auto& [loss, score_gradient] = hinge.outputs;
  const Tensor& scores = hinge.inputs[0];
  const int64_t rows = hinge.params.size, grades = hinge.params.num_ranks;
  OX_CHECK(scores.dim() == 1 || (scores.dim() == 2 && scores.size(1) == 1),
           "scores must be [N] or [N, 1], but is ", shape_name(scores));
  const auto take = [&](const Tensor& tensor, const char* name, int64_t size) -> const Tensor& {
    check_same_device(tensor, name, scores, "scores");
    OX_CHECK(tensor.numel() == size, name, " has the shape ", shape_name(tensor),
             ", but scores has ", shape_name(scores), " and there are ", grades, " grades");
    return inputs.emplace_back(contiguous(tensor));
  };

  params.hinge = hinge.params;
  params.logits = float_array(take(logits, "logits", rows * grades), "logits");
  const ScalarType real = result_type(params.logits.type);
  OX_CHECK(real == result_type(hinge.params.dtype), "logits is ", dtype_name(logits),
           " and scores is ", dtype_name(scores), ", but both or neither must be float64");
  if (class_weight)
    params.class_weight = float_array(take(*class_weight, "class_weight", grades), "class_weight");
  if (sample_weight)
    params.sample_weight =
        float_array(take(*sample_weight, "sample_weight", rows), "sample_weight");
  if (paired) {
    OX_CHECK(paired->scalar_type() == ScalarType::Bool, "paired must be a boolean mask, but is ",
             dtype_name(*paired));
    params.paired = static_cast<const uint8_t*>(take(*paired, "paired", rows).const_data_ptr());
  }
  params.hinge_weight = hinge_weight;

  const Tensor logit_gradient = allocate(logits, {rows, grades}, real);
  const Tensor row_weights = allocate(logits, {rows}, real);
  params.logit_gradient = logit_gradient.mutable_data_ptr();
  params.row_weights = row_weights.mutable_data_ptr();
  outputs = {loss, logit_gradient, score_gradient, row_weights};
}

PosAtTopLossCall::PosAtTopLossCall(const Tensor& scores, const Tensor& labels, double margin,
                                   int64_t top_k, bool mean, int64_t ignore_index)
    : inputs{contiguous(scores), contiguous(labels)} {
  params.scores = float_array(inputs[0], "scores");
  switch (labels.scalar_type()) {
    case ScalarType::Bool:
      params.integer_labels = {inputs[1].const_data_ptr(), IntType::UInt8};
      break;
    case ScalarType::Float:
    case ScalarType::Double:
    case ScalarType::BFloat16:
    case ScalarType::Half:
      params.real_labels = float_array(inputs[1], "labels");
      break;
    default:
      params.integer_labels = int_array(inputs[1], "labels");
  }
  check_same_device(labels, "labels", scores, "scores");
  OX_CHECK((scores.dim() == 1 || scores.dim() == 2) && have_one_shape(scores, labels),
           "scores and labels must both be [N] or [N, T], but are ", shape_name(scores), " and ",
           shape_name(labels));
  OX_CHECK(std::isfinite(margin), "margin must be finite, but is ", margin);
  OX_CHECK(top_k >= 1, "top_k is ", top_k, ", but must be at least 1");

  const ScalarType real = result_type(params.scores.type);
  const Tensor loss = allocate(scores, {}, real), gradient = allocate(scores, scores.sizes(), real);
  outputs = {loss, gradient};

  params.rows = scores.size(0);
  params.tasks = scores.dim() == 2 ? scores.size(1) : 1;
  params.ignore_index = ignore_index;
  params.margin = margin;
  params.top_k = std::min(top_k, std::max<int64_t>(params.rows, 1));
  params.mean = mean;
  params.loss = loss.mutable_data_ptr();
  params.gradient = gradient.mutable_data_ptr();
}

}  // namespace ordinal_ext::binding
