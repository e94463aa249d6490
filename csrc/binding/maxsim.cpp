#include "binding/maxsim.h"

#include "common/check.h"

namespace ordinal_ext::binding {
namespace {

using maxsim::IntTensor;
using maxsim::Layout;
using Shape = torch::headeronly::IntHeaderOnlyArrayRef;

void check_shape(const Tensor& tensor, const char* name, Shape shape) {
  OX_CHECK(tensor.sizes().equals(shape), name, " has the shape ", shape_name(tensor),
           ", which does not fit the other arguments");
}

IntTensor int_tensor(const Tensor& tensor, const char* name, Shape shape) {
  check_shape(tensor, name, shape);
  IntTensor described{};
  described.elements = tensor.scalar_type() == ScalarType::Bool
                           ? IntArray{tensor.const_data_ptr(), IntType::UInt8}
                           : int_array(tensor, name);
  for (int64_t d = 0; d < tensor.dim(); ++d) described.strides[d] = tensor.stride(d);
  return described;
}

IntTensor beside(const Tensor& documents, const OptionalTensor& tensor, const char* name,
                 Shape shape) {
  if (!tensor) return {};
  check_same_device(*tensor, name, documents, "documents");
  return int_tensor(*tensor, name, shape);
}

IntTensor row_counts(const Tensor& documents, const OptionalTensor& tensor, const char* name,
                     Shape shape) {
  return tensor && tensor->is_cpu() ? int_tensor(*tensor, name, shape)
                                    : beside(documents, tensor, name, shape);
}

int64_t last_size(const Tensor& matrix, const char* name) {
  OX_CHECK(matrix.dim() == 2, name, " must have two dimensions, but has the shape ",
           shape_name(matrix));
  return matrix.size(1);
}

maxsim::Corpus describe_corpus(const MaxsimInputs& given) {
  const Tensor& documents = given.documents;
  const int64_t dims = documents.dim();
  maxsim::Corpus corpus{};
  corpus.dtype = float_dtype(documents, "documents");
  corpus.data = documents.const_data_ptr();
  corpus.groups = documents.size(0);
  corpus.rows = documents.size(dims - 2);
  corpus.group_stride = documents.stride(0);
  corpus.row_stride = documents.stride(dims - 2);
  corpus.feature_stride = documents.stride(dims - 1);
  if (dims == 4) {
    OX_CHECK(!given.offsets, "document_offsets go with packed documents");
    corpus.layout = Layout::Padded;
    corpus.count = documents.size(1);
    corpus.document_stride = documents.stride(1);
  } else if (given.offsets) {
    corpus.layout = given.lengths ? Layout::Holes : Layout::Offsets;
    corpus.count = last_size(*given.offsets, "document_offsets") - 1;
    OX_CHECK(corpus.count >= 0, "document_offsets must hold documents + 1 entries, but is empty");
  } else {
    OX_CHECK(given.lengths, "packed documents need document_lengths or document_offsets");
    corpus.layout = Layout::Lengths;
    corpus.count = last_size(*given.lengths, "document_lengths");
  }
  corpus.offsets =
      row_counts(documents, given.offsets, "document_offsets", {corpus.groups, corpus.count + 1});
  corpus.lengths =
      row_counts(documents, given.lengths, "document_lengths", {corpus.groups, corpus.count});
  return corpus;
}

bool can_meet(DType a, DType b) {
  if (a == b) return true;
  return a != DType::Float64 && b != DType::Float64 && (a == DType::Float32 || b == DType::Float32);
}

void describe_problem(const MaxsimInputs& given, maxsim::Problem& problem,
                      std::vector<Tensor>& kept) {
  const Tensor &queries = given.queries, &documents = given.documents;
  OX_CHECK(queries.dim() == 3 && (documents.dim() == 3 || documents.dim() == 4) &&
               queries.size(2) == documents.size(documents.dim() - 1) &&
               (queries.size(0) == 0 ||
                (documents.size(0) > 0 && queries.size(0) % documents.size(0) == 0)),
           "queries, of shape ", shape_name(queries), ", do not fit documents, of shape ",
           shape_name(documents));
  check_same_device(queries, "queries", documents, "documents");
  problem.dtype = float_dtype(queries, "queries");
  problem.documents = describe_corpus(given);
  OX_CHECK(can_meet(problem.dtype, problem.documents.dtype), "queries is ", dtype_name(queries),
           ", but documents is ", dtype_name(documents));
  problem.queries = kept.emplace_back(contiguous(queries)).const_data_ptr();
  problem.query_count = queries.size(0);
  problem.query_rows = queries.size(1);
  problem.features = queries.size(2);
  problem.columns =
      given.candidates ? last_size(*given.candidates, "candidates") : problem.documents.count;
  problem.candidates =
      beside(documents, given.candidates, "candidates", {problem.query_count, problem.columns});
}

ScalarType scores_type(const maxsim::Problem& problem) {
  return problem.scores_dtype() == DType::Float64 ? ScalarType::Double : ScalarType::Float;
}

}  // namespace

MaxsimCall::MaxsimCall(const MaxsimInputs& given, const OptionalTensor& query_mask,
                       const OptionalTensor& document_mask, bool keeps_winners, bool allow_tf32)
    : params{} {
  const Tensor& documents = given.documents;
  describe_problem(given, params, inputs);
  maxsim::Corpus& corpus = params.documents;
  OX_CHECK(!document_mask || (corpus.layout == Layout::Padded && !given.lengths),
           "document_mask goes with padded documents, and in place of document_lengths");
  corpus.mask =
      beside(documents, document_mask, "document_mask", {corpus.groups, corpus.count, corpus.rows});
  params.query_mask =
      beside(documents, query_mask, "query_mask", {params.query_count, params.query_rows});
  params.allow_tf32 = allow_tf32;

  const Tensor scores =
      allocate(documents, {params.query_count, params.columns}, scores_type(params));
  const Tensor winners = allocate(
      documents, {params.query_count, params.columns, keeps_winners ? params.query_rows : 0},
      ScalarType::Long);
  params.scores = scores.mutable_data_ptr();
  if (winners.numel() > 0) params.winners = static_cast<int64_t*>(winners.mutable_data_ptr());
  outputs = {scores, winners};
}

MaxsimBackwardCall::MaxsimBackwardCall(const MaxsimInputs& given, const Tensor& grad_scores,
                                       const Tensor& winners, bool wants_queries,
                                       bool wants_documents)
    : params{} {
  describe_problem(given, params, inputs);
  const auto saved = [&](const Tensor& tensor, const char* name, ScalarType dtype, Shape shape) {
    check_shape(tensor, name, shape);
    check_same_device(tensor, name, given.documents, "documents");
    OX_CHECK(tensor.scalar_type() == dtype, name, " has the wrong dtype, ", dtype_name(tensor));
    return inputs.emplace_back(contiguous(tensor)).const_data_ptr();
  };
  params.grad_scores =
      saved(grad_scores, "grad_scores", scores_type(params), {params.query_count, params.columns});
  params.winners =
      static_cast<const int64_t*>(saved(winners, "winners", ScalarType::Long,
                                        {params.query_count, params.columns, params.query_rows}));

  const auto gradient = [&](bool wanted, const Tensor& input, void*& data) {
    const int64_t nothing[] = {0};
    const Tensor tensor = allocate(input, wanted ? input.sizes() : nothing, input.scalar_type());
    data = wanted ? tensor.mutable_data_ptr() : nullptr;
    return tensor;
  };
  outputs = {gradient(wants_queries, given.queries, params.grad_queries),
             gradient(wants_documents, given.documents, params.grad_documents)};
}

}  // namespace ordinal_ext::binding
