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
#include "binding/maxsim.h"
#include "cnnpor_loss/cuda.h"
#include "common/check.h"
#include "maxsim/corpus.h"
#include "maxsim/cuda.h"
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

  const Tensor& input() const { return input_; }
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

// Offsets and lengths that are on the host are checked there, which makes their errors catchable.
// `prefix` completes their names.
bool are_on_host(const OptionalTensor& offsets, const OptionalTensor& lengths, const char* prefix,
                 const DeviceCall& device) {
  const bool host_offsets = offsets && is_on_host(*offsets);
  const bool host_lengths = lengths && is_on_host(*lengths);
  if (!host_offsets && !host_lengths) return false;
  OX_CHECK(host_offsets == offsets.has_value() && host_lengths == lengths.has_value(), prefix,
           "offsets and ", prefix, "lengths must be on the same device");
  OX_CHECK(!device.is_capturing(), prefix, host_offsets ? "offsets" : "lengths",
           " is on cpu, but while a CUDA graph is captured it must be on ",
           device_name(device.input()));
  return true;
}

// Tabulates the bags on the host. They then use `table`.
void upload_table(Tensor& table, bag_pool::Bags& bags) {
  bag_pool::Bags on_host = bags;
  on_host.order = nullptr;  // which is on the device
  std::vector<int64_t> entries(table.numel());
  bag_pool::write_table(on_host, bag_pool::locate_bags(on_host), entries.data());
  copy_from_host(table, entries);
  bags.use_table(static_cast<const int64_t*>(table.const_data_ptr()));
}

struct BagsOnCuda {
  static void run(const BagPoolInputs& given, BagPoolCall& call) {
    DeviceCall device(given.x);
    if (are_on_host(given.offsets, given.lengths, "", device)) {
      upload_table(std::get<2>(call.outputs), call.params.bags);
      call.params.table = nullptr;
    }
    cuda::run_bag_pool(call.params, device.context());
  }

  static void run(const BagPoolInputs& given, BagPoolBackwardCall& call) {
    DeviceCall device(given.x);
    cuda::run_bag_pool(call.params, device.context());
  }
};

// Returns the device's copy of [groups, columns] integers on the host, which `counts` then
// describe.
Tensor upload_counts(maxsim::IntTensor& counts, int64_t groups, int64_t columns,
                     const Tensor& like) {
  std::vector<int64_t> entries;
  entries.reserve(groups * columns);
  for (int64_t group = 0; group < groups; ++group) {
    for (int64_t column = 0; column < columns; ++column) entries.push_back(counts(group, column));
  }
  Tensor copy = allocate(like, {groups, columns}, ScalarType::Long);
  copy_from_host(copy, entries);
  counts = {{copy.const_data_ptr()}, {columns, 1}};
  return copy;
}

struct MaxsimOnCuda {
  template <class Call>
  static void run(const MaxsimInputs& given, Call& call) {
    DeviceCall device(given.documents);
    maxsim::Corpus& corpus = call.params.documents;
    if (are_on_host(given.offsets, given.lengths, "document_", device)) {
      maxsim::CorpusIndex(corpus).check_every_document();
      const auto upload = [&](maxsim::IntTensor& counts, int64_t columns) {
        if (!counts.exists()) return;
        call.inputs.push_back(upload_counts(counts, corpus.groups, columns, given.documents));
      };
      upload(corpus.offsets, corpus.count + 1);
      upload(corpus.lengths, corpus.count);
    }
    cuda::run_maxsim(call.params, device.context());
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
  MaxsimOps<MaxsimOnCuda>::implement(library);
  BagRowsOps<BagRowsOnCuda>::implement(library);
}

}  // namespace ordinal_ext::binding
