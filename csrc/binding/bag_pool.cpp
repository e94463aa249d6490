#include "binding/bag_pool.h"

#include <algorithm>

#include "common/check.h"

namespace ordinal_ext::binding {
namespace {

using bag_pool::Activation;
using bag_pool::Layout;
using Shape = torch::headeronly::IntHeaderOnlyArrayRef;

constexpr int64_t kMaxPadding = int64_t{1} << 24;

const Tensor& keep_contiguous(const Tensor& tensor, std::vector<Tensor>& kept) {
  return kept.emplace_back(contiguous(tensor));
}

void check_like(const Tensor& tensor, const char* name, const Tensor& other,
                const char* other_name) {
  OX_CHECK(tensor.scalar_type() == other.scalar_type(), name, " is ", dtype_name(tensor), ", but ",
           other_name, " is ", dtype_name(other));
  check_same_device(tensor, name, other, other_name);
}

IntArray row_counts(const OptionalTensor& tensor, const char* name, const Tensor& x,
                    std::vector<Tensor>& kept) {
  if (!tensor) return {};
  const ScalarType dtype = tensor->scalar_type();
  OX_CHECK(dtype == ScalarType::Int || dtype == ScalarType::Long, name,
           " must be int32 or int64, but is ", dtype_name(*tensor));
  OX_CHECK(tensor->dim() == 1, name, " must have one dimension, but has the shape ",
           shape_name(*tensor));
  if (!tensor->is_cpu()) check_same_device(*tensor, name, x, "x");
  return int_array(keep_contiguous(*tensor, kept), name);
}

const int64_t* int64_array(const Tensor& tensor, const char* name, Shape shape, const Tensor& x,
                           std::vector<Tensor>& kept) {
  OX_CHECK(tensor.scalar_type() == ScalarType::Long, name, " must be int64, but is ",
           dtype_name(tensor));
  OX_CHECK(tensor.sizes().equals(shape), name, " has the shape ", shape_name(tensor),
           ", which does not fit the other arguments");
  check_same_device(tensor, name, x, "x");
  return static_cast<const int64_t*>(keep_contiguous(tensor, kept).const_data_ptr());
}

void read_table(const Tensor& table, const Tensor& x, bag_pool::Bags& bags,
                std::vector<Tensor>& kept) {
  const bool padded = x.dim() == 3;
  bags.layout = padded ? Layout::Padded : Layout::Holes;
  bags.count = padded ? x.size(0) : std::max<int64_t>(table.numel() / 2 - 1, 0);
  bags.use_table(int64_array(table, "table", {2, bags.count + 1}, x, kept));
}

bag_pool::Bags describe_bags(const BagPoolInputs& given, std::vector<Tensor>& kept) {
  const Tensor& x = given.x;
  OX_CHECK(x.dim() == 2 || x.dim() == 3, "x must be [rows, features] or [bags, rows, features], ",
           "but has the shape ", shape_name(x));
  bag_pool::Bags bags{};
  bags.x = x.const_data_ptr();
  bags.rows = x.size(x.dim() - 2);
  bags.features = x.size(x.dim() - 1);
  bags.row_stride = x.stride(x.dim() - 2);
  bags.feature_stride = x.stride(x.dim() - 1);
  bags.bag_stride = x.dim() == 3 ? x.stride(0) : 0;
  if (given.order) {
    bags.order = int64_array(*given.order, "order", x.sizes().slice(0, x.dim() - 1), x, kept);
  }
  if (given.table) {
    read_table(*given.table, x, bags, kept);
    return bags;
  }
  bags.offsets = row_counts(given.offsets, "offsets", x, kept);
  bags.lengths = row_counts(given.lengths, "lengths", x, kept);

  if (x.dim() == 3) {
    OX_CHECK(!given.offsets, "offsets go with a packed x, but x has the padded shape ",
             shape_name(x), "; pass lengths");
    bags.layout = Layout::Padded;
    bags.count = x.size(0);
  } else if (given.offsets) {
    OX_CHECK(given.offsets->numel() > 0, "offsets must hold bags + 1 entries, but is empty");
    bags.layout = given.lengths ? Layout::Holes : Layout::Offsets;
    bags.count = given.offsets->numel() - 1;
  } else {
    OX_CHECK(given.lengths, "a packed x, of shape ", shape_name(x), ", needs lengths or offsets");
    bags.layout = Layout::Lengths;
    bags.count = given.lengths->numel();
  }
  OX_CHECK(!given.lengths || given.lengths->numel() == bags.count, "lengths has ",
           given.lengths->numel(), " entries, but x has ", bags.count, " bags");
  return bags;
}

void describe_problem(const BagPoolInputs& given, bag_pool::Problem& problem,
                      std::vector<Tensor>& kept) {
  const Tensor& weight = given.weight;
  problem.dtype = float_dtype(given.x, "x");
  problem.bags = describe_bags(given, kept);
  check_like(weight, "weight", given.x, "x");
  OX_CHECK(weight.dim() == 2 || (weight.dim() == 3 && weight.size(2) > 0),
           "weight must be [filters, features] or [filters, features, window >= 1], ",
           "but has the shape ", shape_name(weight));
  OX_CHECK(weight.size(1) == problem.bags.features, "weight, of shape ", shape_name(weight),
           ", has ", weight.size(1), " features, but x, of shape ", shape_name(given.x), ", has ",
           problem.bags.features);
  OX_CHECK(0 <= given.padding && given.padding <= kMaxPadding, "padding is ", given.padding,
           ", but must be in the range 0..", kMaxPadding);
  OX_CHECK(0 <= given.activation && given.activation <= int64_t(Activation::Sigmoid),
           "activation has the unknown code ", given.activation);
  OX_CHECK(given.groups > 0 && weight.size(0) % given.groups == 0 &&
               problem.bags.count % given.groups == 0,
           "groups is ", given.groups, ", but must divide the ", problem.bags.count,
           " bags and the ", weight.size(0), " filters");
  problem.groups = given.groups;
  problem.weight = keep_contiguous(weight, kept).const_data_ptr();
  problem.filters = weight.size(0) / given.groups;
  problem.window = weight.dim() == 3 ? weight.size(2) : 1;
  problem.padding = given.padding;
  problem.activation = Activation(given.activation);
}

// Sets `top`, and returns the shape of the values, which without it have no last dimension.
std::vector<int64_t> describe_winners(std::optional<int64_t> top, bag_pool::Problem& problem) {
  if (!top) return {problem.bags.count, problem.filters};
  OX_CHECK(1 <= *top && *top <= bag_pool::kMaxTop, "k is ", *top, ", but must be in the range 1..",
           bag_pool::kMaxTop);
  problem.top = *top;
  return {problem.bags.count, problem.filters, *top};
}

bool is_half(DType dtype) { return dtype == DType::BFloat16 || dtype == DType::Float16; }

}  // namespace

BagPoolCall::BagPoolCall(const BagPoolInputs& given, const OptionalTensor& bias,
                         std::optional<int64_t> top, bool wide, bool allow_tf32)
    : params{} {
  const Tensor& x = given.x;
  describe_problem(given, params, inputs);
  params.wide = wide && is_half(params.dtype);
  params.allow_tf32 = allow_tf32;
  if (bias) {
    check_like(*bias, "bias", x, "x");
    OX_CHECK(bias->sizes().equals({given.weight.size(0)}), "bias must have the shape [",
             given.weight.size(0), "], one value per filter, but has ", shape_name(*bias));
    params.bias = keep_contiguous(*bias, inputs).const_data_ptr();
  }
  const std::vector<int64_t> shape = describe_winners(top, params);
  const Tensor values = allocate(x, shape, params.wide ? ScalarType::Float : x.scalar_type());
  const Tensor indices = allocate(x, shape, ScalarType::Long);
  const Tensor table = allocate(x, {2, params.bags.count + 1}, ScalarType::Long);
  params.values = values.mutable_data_ptr();
  params.indices = static_cast<int64_t*>(indices.mutable_data_ptr());
  params.table = static_cast<int64_t*>(table.mutable_data_ptr());
  outputs = {values, indices, table};
}

BagPoolBackwardCall::BagPoolBackwardCall(const BagPoolInputs& given, const Tensor& grad_values,
                                         const OptionalTensor& values, const Tensor& indices,
                                         bool wants_x, bool wants_weight, bool wants_bias)
    : params{} {
  const Tensor& x = given.x;
  describe_problem(given, params, inputs);
  params.wide = is_half(params.dtype) && grad_values.scalar_type() == ScalarType::Float;
  const std::vector<int64_t> shape =
      describe_winners(indices.dim() == 3 ? std::optional(indices.size(2)) : std::nullopt, params);
  const auto per_winner = [&](const Tensor& tensor, const char* name) {
    check_like(tensor, name, params.wide ? grad_values : x, params.wide ? "grad_values" : "x");
    check_same_device(tensor, name, x, "x");
    OX_CHECK(tensor.sizes().equals(shape), name, " must have the shape [", shape[0], ", ", shape[1],
             shape.size() == 3 ? ", k]" : "]", " of the values, but has ", shape_name(tensor));
    return keep_contiguous(tensor, inputs).const_data_ptr();
  };
  params.grad_values = per_winner(grad_values, "grad_values");
  OX_CHECK(values || params.activation == Activation::None,
           "an activation's gradient needs values");
  // Without an activation the kernels ignore what they read here.
  params.values = values ? per_winner(*values, "values") : params.grad_values;
  params.indices = int64_array(indices, "indices", shape, x, inputs);

  const auto gradient = [&](bool wanted, Shape sizes, void*& data) {
    const int64_t nothing[] = {0};
    const Tensor tensor = allocate(x, wanted ? sizes : nothing, x.scalar_type());
    data = wanted ? tensor.mutable_data_ptr() : nullptr;
    return tensor;
  };
  outputs = {gradient(wants_x, x.sizes(), params.grad_x),
             gradient(wants_weight, given.weight.sizes(), params.grad_weight),
             gradient(wants_bias, {given.weight.size(0)}, params.grad_bias)};
}

}  // namespace ordinal_ext::binding
