// Puts one instance of a bag kernel behind a C interface, so that it builds in seconds.
#pragma once

#include <string>

#include "bag_pool/cuda/forward.cuh"
#include "bag_pool/cuda/grad_filters.cuh"
#include "bag_pool/cuda/grad_rows.cuh"

namespace ordinal_ext::cuda {

// Packed, contiguous bags. Mirrored by `Call` in problem.py.
struct Call {
  void *x, *weight, *lengths, *table, *values, *indices, *grad_values, *grad_x, *grad_weight;
  int64_t bags, rows, features, filters, window, top, device;
  cudaStream_t stream;
  void* (*allocate)(int64_t bytes);
};

inline void add_arrays(const Call& call, bag_pool::ForwardParams& params) {
  params.bags.lengths = {static_cast<int64_t*>(call.lengths)};
  params.values = call.values;
  params.indices = static_cast<int64_t*>(call.indices);
  params.table = static_cast<int64_t*>(call.table);
}

inline void add_arrays(const Call& call, bag_pool::BackwardParams& params) {
  params.bags.use_table(static_cast<int64_t*>(call.table));
  params.grad_values = params.values = call.grad_values;
  params.indices = static_cast<int64_t*>(call.indices);
  params.grad_x = call.grad_x;
  params.grad_weight = call.grad_weight;
}

template <class T, class Traits, bool kTensorCores, template <class> class Reduction>
void forward(const bag_pool::ForwardParams& params, const Context& context) {
  run_forward<T, Traits, kTensorCores, Reduction>(forward_problem(params),
                                                  prepare_given_bags(params, context), context);
}

template <void (*kRun)(const BackwardProblem&, const Context&)>
void backward(const bag_pool::BackwardParams& params, const Context& context) {
  kRun({params, {params.dtype}}, context);
}

static std::string message;

// Returns what went wrong, or null.
template <class Params>
const char* attempt(const Call& call, DType dtype, void (*run)(const Params&, const Context&)) {
  Params params{};
  params.dtype = dtype;
  params.bags = {Layout::Lengths, call.x, call.bags, call.rows, call.features, 0, call.features, 1};
  params.weight = call.weight;
  params.filters = call.filters;
  params.window = call.window;
  params.top = call.top;
  add_arrays(call, params);
  try {
    run(params, {static_cast<int>(call.device), call.stream, call.allocate});
  } catch (const std::exception& error) {
    return (message = error.what()).c_str();
  }
  return nullptr;
}

}  // namespace ordinal_ext::cuda
