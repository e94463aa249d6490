#include "binding/bag_rows.h"

#include "common/check.h"

namespace ordinal_ext::binding {
namespace {

constexpr int64_t kMaxBags = int64_t{1} << 40;  // more than memory holds

std::vector<int64_t> leading_shape(const Tensor& tensor, const char* name) {
  OX_CHECK(tensor.dim() > 0, name, " must have a dimension of rows, but is a scalar");
  return {tensor.sizes().begin(), tensor.sizes().end() - 1};
}

int64_t* int64_data(const Tensor& tensor) {
  return static_cast<int64_t*>(tensor.mutable_data_ptr());
}

}  // namespace

MaskRowsCall::MaskRowsCall(const Tensor& mask) : input(contiguous(mask)) {
  params.mask = mask.scalar_type() == ScalarType::Bool
                    ? IntArray{input.const_data_ptr(), IntType::UInt8}
                    : int_array(input, "mask");
  const Tensor lengths = allocate(mask, leading_shape(mask, "mask"), ScalarType::Long);
  const Tensor order = allocate(mask, mask.sizes(), ScalarType::Long);
  params.bags = lengths.numel();
  params.rows = mask.size(mask.dim() - 1);
  params.order = int64_data(order);
  params.lengths = int64_data(lengths);
  outputs = {order, lengths};
}

BatchRowsCall::BatchRowsCall(const Tensor& batch, int64_t num_bags) : input(contiguous(batch)) {
  params.batch = int_array(input, "batch");
  OX_CHECK(0 <= num_bags && num_bags <= kMaxBags, "num_bags is ", num_bags,
           ", but must be in the range 0..", kMaxBags);
  std::vector<int64_t> shape = leading_shape(batch, "batch");
  shape.push_back(num_bags + 1);
  const Tensor offsets = allocate(batch, shape, ScalarType::Long);
  const Tensor order = allocate(batch, batch.sizes(), ScalarType::Long);
  params.samples = offsets.numel() / (num_bags + 1);
  params.rows = batch.size(batch.dim() - 1);
  params.bags = num_bags;
  params.order = int64_data(order);
  params.offsets = int64_data(offsets);
  outputs = {order, offsets};
}

}  // namespace ordinal_ext::binding
