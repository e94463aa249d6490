// Turns the maxima of whole bags, and of their pieces, into the results.
#pragma once

#include <algorithm>
#include <vector>

#include "bag_max/cpu/operands.h"

OX_BEGIN_TARGET
namespace ordinal_ext::bag_max::OX_ISA {

// Adds the bias, activates and stores.
template <class Real>
class Output {
 public:
  explicit Output(const ForwardParams& params) : params_(params), convert_(params.dtype) {
    if (params.bias)
      convert_.read(params.bias, 0, 1, params.filters, bias_.reserve(params.filters));
  }

  // For filters `begin .. begin + count`. Overwrites `values`.
  template <class Index>
  void write(int64_t bag, int64_t begin, int64_t count, Real* values, const Index* indices) const {
    if (params_.bias) {
      const Real* bias = &bias_[begin];
      for (int64_t f = 0; f < count; ++f) values[f] += bias[f];
    }
    if (params_.activation == Activation::Relu) {
      for (int64_t f = 0; f < count; ++f) values[f] = activate(Activation::Relu, values[f]);
    } else if (params_.activation != Activation::None) {
      for (int64_t f = 0; f < count; ++f) values[f] = activate(params_.activation, values[f]);
    }
    const int64_t first = bag * params_.filters + begin;
    convert_.write(values, count, params_.values, first, 1);
    std::copy_n(indices, count, params_.indices + first);
  }

  void write_empty(int64_t bag) const {
    const Real zero = 0;
    for (int64_t i = bag * params_.filters; i < (bag + 1) * params_.filters; ++i) {
      convert_.write(&zero, 1, params_.values, i, 1);
      params_.indices[i] = -1;
    }
  }

 private:
  const ForwardParams& params_;
  const Converter<Real> convert_;
  Buffer<Real> bias_;
};

// The maxima of a piece that is not a whole bag. They wait for the bag's other pieces.
template <class Real>
struct Partial {
  int64_t bag;
  std::vector<Real> values;
  std::vector<int64_t> indices;
};

// Joins the pieces of each cut bag, in order. `partials` has one list for each run of one group.
template <class Real>
void join_partials(std::vector<Partial<Real>>* partials, int64_t runs, int64_t begin,
                   const Output<Real>& output) {
  std::vector<Partial<Real>*> joined;
  for (int64_t run = 0; run < runs; ++run) {
    for (Partial<Real>& later : partials[run]) {
      if (joined.empty() || joined.back()->bag != later.bag) {
        joined.push_back(&later);
        continue;
      }
      Partial<Real>& earlier = *joined.back();
      for (size_t f = 0; f < later.values.size(); ++f) {
        if (!displaces(later.values[f], earlier.values[f])) continue;
        earlier.values[f] = later.values[f];
        earlier.indices[f] = later.indices[f];
      }
    }
  }
  for (Partial<Real>* whole : joined) {
    output.write(whole->bag, begin, whole->values.size(), whole->values.data(),
                 whole->indices.data());
  }
}

}  // namespace ordinal_ext::bag_max::OX_ISA
OX_END_TARGET
