// The ops' CUDA kernels. Their schemas are in cpu.cpp, whose library is loaded first.
#include "bag_max/cuda.h"

#include <torch/csrc/stable/library.h>

#include "bag_max/bags.h"
#include "bag_rows/cuda.h"
#include "binding/bag_max.h"
#include "binding/bag_rows.h"
#include "binding/cuda_device.h"
#include "binding/losses.h"
#include "cnnpor_loss/cuda.h"
#include "common/check.h"
#include "pos_at_top_loss/cuda.h"
#include "rank_hinge/cuda.h"

namespace ordinal_ext::binding {
namespace {

// The device, stream and workspace of one op. Torch reuses memory in the order of its stream, so
// the workspace can be released as soon as the kernels are queued.
class DeviceCall {
 public:
  explicit DeviceCall(const Tensor& input)
      : input_(input),
        guard_(input.get_device_index()),
        context_{input.get_device_index(), current_stream(input.get_device_index()),
                 [this](int64_t bytes) { return new_workspace(bytes).mutable_data_ptr(); }} {}

  const cuda::Context& context() const { return context_; }

  // Offsets and lengths that are on the host get the host's checks, and its catchable errors.
  void upload(const BagMaxInputs& given, bag_max::Bags& bags) {
    const bool host_offsets = given.offsets && is_on_host(*given.offsets);
    const bool host_lengths = given.lengths && is_on_host(*given.lengths);
    if (!host_offsets && !host_lengths) return;
    OX_CHECK(!is_capturing(), host_offsets ? "offsets" : "lengths",
             " is on cpu, but while a CUDA graph is captured it must be on ", device_name(input_));
    if (host_offsets == given.offsets.has_value() && host_lengths == given.lengths.has_value()) {
      bag_max::Bags on_host = bags;
      on_host.order = nullptr;
      bag_max::locate_bags(on_host);
    }
    if (host_offsets) upload(bags.offsets, bags.count + 1);
    if (host_lengths) upload(bags.lengths, bags.count);
  }

 private:
  Tensor& new_workspace(int64_t bytes) {
    return workspace_.emplace_back(allocate(input_, {bytes}, ScalarType::Byte));
  }

  void upload(IntArray& array, int64_t count) {
    if (count == 0) return;
    Tensor& bytes = new_workspace(count * (array.type == IntType::Int32 ? 4 : 8));
    copy_from_host(bytes, array.data);
    array.data = bytes.const_data_ptr();
  }

  bool is_capturing() const {
    cudaStreamCaptureStatus status;
    cuda::check(cudaStreamIsCapturing(context_.stream, &status), "querying the stream");
    return status != cudaStreamCaptureStatusNone;
  }

  const Tensor& input_;
  const DeviceGuard guard_;
  const cuda::Context context_;
  std::vector<Tensor> workspace_;
};

struct LossesOnCuda {
  template <class Params>
  static void run(const Tensor& input, const Params& params) {
    DeviceCall device(input);
    cuda::run_loss(params, device.context());
  }
};

struct BagsOnCuda {
  template <class Params>
  static void run(const BagMaxInputs& given, Params& params) {
    DeviceCall device(given.x);
    device.upload(given, params.bags);
    cuda::run_bag_max(params, device.context());
  }
};

struct BagRowsOnCuda {
  template <class Params>
  static void run(const Tensor& input, const Params& params) {
    DeviceCall device(input);
    cuda::list_bag_rows(params, device.context());
  }
};

}  // namespace

STABLE_TORCH_LIBRARY_IMPL(ordinal_ext, CUDA, library) {
  LossOps<LossesOnCuda>::implement(library);
  BagMaxOps<BagsOnCuda>::implement(library);
  BagRowsOps<BagRowsOnCuda>::implement(library);
}

}  // namespace ordinal_ext::binding
