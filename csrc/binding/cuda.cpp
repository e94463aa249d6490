// The ops' CUDA kernels. Their schemas are in cpu.cpp, whose library is loaded first.
#include "bag_pool/cuda.h"

#include <torch/csrc/stable/library.h>

#include "bag_pool/bags.h"
#include "bag_rows/cuda.h"
#include "binding/bag_pool.h"
#include "binding/bag_rows.h"
#include "binding/cuda_device.h"
#include "binding/library.h"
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
        guard_(device_of(input)),
        context_{device_of(input), current_stream(device_of(input)),
                 [this](int64_t bytes) { return new_workspace(bytes).mutable_data_ptr(); }} {}

  const cuda::Context& context() const { return context_; }

  bool is_capturing() const {
    cudaStreamCaptureStatus status;
    cuda::check(cudaStreamIsCapturing(context_.stream, &status), "querying the stream");
    return status != cudaStreamCaptureStatusNone;
  }

 private:
  Tensor& new_workspace(int64_t bytes) {
    return workspace_.emplace_back(allocate(input_, {bytes}, ScalarType::Byte));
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

// Offsets and lengths that are on the host are tabulated there, which gives them the host's checks
// and its catchable errors. Returns whether they were; if so, `bags` now use `table`.
bool upload_table(const BagPoolInputs& given, const DeviceCall& device, Tensor& table,
                  bag_pool::Bags& bags) {
  const bool host_offsets = given.offsets && is_on_host(*given.offsets);
  const bool host_lengths = given.lengths && is_on_host(*given.lengths);
  if (!host_offsets && !host_lengths) return false;
  OX_CHECK(host_offsets == given.offsets.has_value() && host_lengths == given.lengths.has_value(),
           "offsets and lengths must be on the same device");
  OX_CHECK(!device.is_capturing(), host_offsets ? "offsets" : "lengths",
           " is on cpu, but while a CUDA graph is captured it must be on ", device_name(given.x));
  bag_pool::Bags on_host = bags;
  on_host.order = nullptr;  // which is on the device
  std::vector<int64_t> entries(table.numel());
  bag_pool::write_table(on_host, bag_pool::locate_bags(on_host), entries.data());
  copy_from_host(table, entries);
  bags.use_table(static_cast<const int64_t*>(table.const_data_ptr()));
  return true;
}

struct BagsOnCuda {
  static void run(const BagPoolInputs& given, BagPoolCall& call) {
    DeviceCall device(given.x);
    if (upload_table(given, device, std::get<2>(call.outputs), call.params.bags)) {
      call.params.table = nullptr;
    }
    cuda::run_bag_pool(call.params, device.context());
  }

  static void run(const BagPoolInputs& given, BagPoolBackwardCall& call) {
    DeviceCall device(given.x);
    cuda::run_bag_pool(call.params, device.context());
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

STABLE_TORCH_LIBRARY_IMPL(ordinal_ext, CUDA, torch_library) {
  Library library(torch_library);
  LossOps<LossesOnCuda>::implement(library);
  BagPoolOps<BagsOnCuda>::implement(library);
  BagRowsOps<BagRowsOnCuda>::implement(library);
}

}  // namespace ordinal_ext::binding
