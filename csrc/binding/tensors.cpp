#include "binding/tensors.h"

#include <torch/csrc/stable/ops.h>

#include "common/check.h"
#include "common/platform.h"

namespace ordinal_ext::binding {

static std::string shape_name(torch::headeronly::IntHeaderOnlyArrayRef shape) {
  std::string name;
  for (const int64_t size : shape) name += (name.empty() ? "" : ", ") + std::to_string(size);
  return "[" + name + "]";
}

std::string shape_name(const Tensor& tensor) { return shape_name(tensor.sizes()); }

std::string dtype_name(const Tensor& tensor) {
  switch (tensor.scalar_type()) {
    case ScalarType::Float:
      return "float32";
    case ScalarType::Double:
      return "float64";
    case ScalarType::BFloat16:
      return "bfloat16";
    case ScalarType::Half:
      return "float16";
    case ScalarType::Char:
      return "int8";
    case ScalarType::Byte:
      return "uint8";
    case ScalarType::Short:
      return "int16";
    case ScalarType::Int:
      return "int32";
    case ScalarType::Long:
      return "int64";
    case ScalarType::Bool:
      return "bool";
    case ScalarType::ComplexFloat:
      return "complex64";
    case ScalarType::ComplexDouble:
      return "complex128";
    default:
      return torch::headeronly::toString(tensor.scalar_type());
  }
}

std::string device_name(const Tensor& tensor) {
  if (tensor.is_cpu()) return "cpu";
  return (tensor.is_cuda() ? "cuda:" : "device ") + std::to_string(tensor.get_device_index());
}

DType float_dtype(const Tensor& tensor, const char* name) {
  switch (tensor.scalar_type()) {
    case ScalarType::Float:
      return DType::Float32;
    case ScalarType::Double:
      return DType::Float64;
    case ScalarType::BFloat16:
      return DType::BFloat16;
    case ScalarType::Half:
      return DType::Float16;
    default:
      fail(name, " must be float32, float64, bfloat16 or float16, but is ", dtype_name(tensor));
  }
}

IntArray int_array(const Tensor& contiguous, const char* name) {
  const void* data = contiguous.const_data_ptr();
  switch (contiguous.scalar_type()) {
    case ScalarType::Char:
      return {data, IntType::Int8};
    case ScalarType::Byte:
      return {data, IntType::UInt8};
    case ScalarType::Short:
      return {data, IntType::Int16};
    case ScalarType::UInt16:
      return {data, IntType::UInt16};
    case ScalarType::Int:
      return {data, IntType::Int32};
    case ScalarType::UInt32:
      return {data, IntType::UInt32};
    case ScalarType::Long:
      return {data, IntType::Int64};
    case ScalarType::UInt64:
      return {data, IntType::UInt64};
    default:
      fail(name, " must have an integer dtype, but is ", dtype_name(contiguous));
  }
}

void check_same_device(const Tensor& tensor, const char* name, const Tensor& other,
                       const char* other_name) {
  OX_CHECK(tensor.device() == other.device(), name, " is on ", device_name(tensor), ", but ",
           other_name, " is on ", device_name(other));
}

Tensor contiguous(const Tensor& tensor) {
  return tensor.is_contiguous() ? tensor : torch::stable::contiguous(tensor);
}

Tensor allocate(const Tensor& like, torch::headeronly::IntHeaderOnlyArrayRef shape,
                ScalarType dtype) {
  // Twice as fast as `new_empty`, which goes through the dispatcher; a small call feels that.
  std::vector<int64_t> strides(shape.size(), 1);
  for (size_t d = shape.size(); d-- > 1;)
    strides[d - 1] = strides[d] * std::max<int64_t>(shape[d], 1);
  int32_t device_type;
  TORCH_ERROR_CODE_CHECK(aoti_torch_get_device_type(like.get(), &device_type));
  const auto code = torch::stable::detail::to<int32_t>(torch::stable::detail::from(dtype));
  AtenTensorHandle handle;
  if (aoti_torch_empty_strided(shape.size(), shape.data(), strides.data(), code, device_type,
                               like.get_device_index(), &handle) != AOTI_TORCH_SUCCESS) {
    double bytes = aoti_torch_dtype_element_size(code);
    for (const int64_t size : shape) bytes *= size;
    throw OutOfMemory(bytes, "a tensor of shape " + shape_name(shape) + " on " + device_name(like));
  }
  const Tensor tensor(handle);
  if (tensor.is_cpu()) advise_huge_pages(tensor.data_ptr(), tensor.numel() * tensor.element_size());
  return tensor;
}

}  // namespace ordinal_ext::binding
