// The op schemas, and their CPU kernels.
#include <torch/csrc/stable/library.h>
#include <torch/csrc/stable/ops.h>

#include "bag_pool/cpu.h"
#include "bag_rows/cpu.h"
#include "binding/bag_pool.h"
#include "binding/bag_rows.h"
#include "binding/library.h"
#include "binding/losses.h"
#include "binding/maxsim.h"
#include "cnnpor_loss/cpu.h"
#include "maxsim/cpu.h"
#include "pos_at_top_loss/cpu.h"
#include "rank_hinge/cpu.h"

namespace ordinal_ext::binding {
namespace {

Threads torch_threads() {
  return {torch::stable::get_num_threads(),
          [](int64_t workers, const std::function<void()>& worker) {
            torch::stable::parallel_for(0, workers, 1, [&](int64_t, int64_t) { worker(); });
          }};
}

struct LossesOnCpu {
  template <class Params>
  static void run(const Tensor&, const Params& params) {
    run_on_cpu(params, torch_threads());
  }
};

struct BagsOnCpu {
  static void run(const BagPoolInputs&, const BagPoolCall& call) {
    bag_pool::forward_on_cpu(call.params, torch_threads());
  }
  static void run(const BagPoolInputs&, const BagPoolBackwardCall& call) {
    bag_pool::backward_on_cpu(call.params, torch_threads());
  }
};

struct MaxsimOnCpu {
  static void run(const MaxsimInputs&, const MaxsimCall& call) {
    maxsim::forward_on_cpu(call.params, torch_threads());
  }
  static void run(const MaxsimInputs&, const MaxsimBackwardCall& call) {
    maxsim::backward_on_cpu(call.params, torch_threads());
  }
};

struct BagRowsOnCpu {
  template <class Params>
  static void run(const Tensor&, const Params& params) {
    bag_rows::list_on_cpu(params);
  }
};

}  // namespace

// Exported programs store these schemas: an argument may only be added last, with a default.
// Options are integers, because torch 2.13 leaks each string that crosses the stable ABI.
STABLE_TORCH_LIBRARY(ordinal_ext, torch_library) {
  Library library(torch_library);
  library.def(
      "rank_hinge(Tensor scores, Tensor ranks, int num_ranks, float margin, bool aligned, "
      "bool mean, bool bridge_gaps, int ignore_index) -> (Tensor, Tensor)");
  library.def(
      "cnnpor_loss(Tensor logits, Tensor scores, Tensor ranks, Tensor? class_weight, "
      "Tensor? sample_weight, Tensor? paired, float hinge_weight, float margin, bool aligned, "
      "bool mean, bool bridge_gaps, int ignore_index) -> (Tensor, Tensor, Tensor, Tensor)");
  library.def(
      "pos_at_top_loss(Tensor scores, Tensor labels, float margin, SymInt top_k, bool mean, "
      "int ignore_index) -> (Tensor, Tensor)");
  library.def(
      "bag_pool(Tensor x, Tensor weight, Tensor? bias, Tensor? offsets, Tensor? lengths, "
      "Tensor? order, int padding, int activation, int? top, SymInt groups, bool wide, "
      "bool allow_tf32) -> (Tensor, Tensor, Tensor)");
  library.def(
      "bag_pool_backward(Tensor grad_values, Tensor? values, Tensor indices, Tensor x, "
      "Tensor weight, Tensor table, Tensor? order, int padding, int activation, SymInt groups, "
      "bool wants_x, bool wants_weight, bool wants_bias) -> (Tensor, Tensor, Tensor)");
  library.def(
      "maxsim(Tensor queries, Tensor documents, Tensor? offsets, Tensor? lengths, "
      "Tensor? candidates, Tensor? query_mask, Tensor? document_mask, bool keeps_winners, "
      "bool allow_tf32) -> (Tensor, Tensor)");
  library.def(
      "maxsim_backward(Tensor queries, Tensor documents, Tensor? offsets, Tensor? lengths, "
      "Tensor? candidates, Tensor grad_scores, Tensor winners, bool wants_queries, "
      "bool wants_documents) -> (Tensor, Tensor)");
  library.def("mask_rows(Tensor mask) -> (Tensor, Tensor)");
  library.def("batch_rows(Tensor batch, SymInt num_bags) -> (Tensor, Tensor)");
}

STABLE_TORCH_LIBRARY_IMPL(ordinal_ext, CPU, torch_library) {
  Library library(torch_library);
  LossOps<LossesOnCpu>::implement(library);
  BagPoolOps<BagsOnCpu>::implement(library);
  MaxsimOps<MaxsimOnCpu>::implement(library);
  BagRowsOps<BagRowsOnCpu>::implement(library);
}

}  // namespace ordinal_ext::binding
