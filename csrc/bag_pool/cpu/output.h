// Turns the maxima of whole bags, and of their segments, into the results.
#pragma once

#include <algorithm>
#include <cstring>
#include <vector>

#include "bag_pool/cpu/operands.h"

OX_BEGIN_TARGET
namespace ordinal_ext::bag_pool::OX_ISA {

// Adds the bias, activates and stores.
template <class Real>
class Output {
 public:
  explicit Output(const ForwardParams& params)
      : params_(params), convert_(params.wide ? DType::Float32 : params.dtype) {
    const int64_t count = params.groups * params.filters;
    if (params.bias)
      Converter<Real>(params.dtype).read(params.bias, 0, 1, count, bias_.reserve(count));
  }

  // For filters `begin .. begin + count` of a bag with `windows`. The arrays are [count, top], and
  // `values` is overwritten.
  template <class Index>
  void write(int64_t bag, int64_t windows, int64_t begin, int64_t count, Real* values,
             const Index* indices) const {
    const int64_t top = params_.top, size = count * top;
    if (params_.bias) {
      const int64_t group = params_.groups == 1 ? 0 : bag / params_.bags_per_group();
      const Real* bias = &bias_[group * params_.filters + begin];
      if (top == 1) {
        for (int64_t f = 0; f < count; ++f) values[f] += bias[f];
      } else {
        for (int64_t f = 0; f < count; ++f) {
          for (int64_t place = 0; place < top; ++place) values[f * top + place] += bias[f];
        }
      }
    }
    if (top > 1) {  // insertion does not keep the sign of a zero
      for (int64_t i = 0; i < size; ++i) values[i] += 0;
    }
    if (params_.activation == Activation::Relu) {
      for (int64_t i = 0; i < size; ++i) values[i] = activate(Activation::Relu, values[i]);
    } else if (params_.activation != Activation::None) {
      for (int64_t i = 0; i < size; ++i) values[i] = activate(params_.activation, values[i]);
    }
    const int64_t first = (bag * params_.filters + begin) * top;
    int64_t* written = params_.indices + first;
    std::copy_n(indices, size, written);
    for (int64_t place = windows; place < top; ++place) {
      for (int64_t i = place; i < size; i += top) values[i] = 0, written[i] = -1;
    }
    convert_.write(values, size, params_.values, first, 1);
  }

  void write_empty(int64_t bag) const {
    const int64_t size = params_.filters * params_.top, bytes = size * convert_.bytes;
    std::memset(static_cast<char*>(params_.values) + bag * bytes, 0, bytes);
    std::fill_n(params_.indices + bag * size, size, -1);
  }

 private:
  const ForwardParams& params_;
  const Converter<Real> convert_;
  Buffer<Real> bias_;
};

// The maxima of a segment that is not a whole bag, [filters, top]. They wait for the other
// segments.
template <class Real>
struct Partial {
  int64_t bag, windows;
  std::vector<Real> values;
  std::vector<int64_t> indices;

  // Merges the next segment of the bag into this one.
  void absorb(const Partial& later, int64_t top) {
    const Partial earlier = *this;
    windows += later.windows;
    for (int64_t first = 0; first < int64_t(values.size()); first += top) {
      int64_t old = first, fresh = first;
      for (int64_t at = first; at < first + std::min(windows, top); ++at) {
        const bool takes_later =
            old - first == earlier.windows ||
            (fresh - first < later.windows && displaces(later.values[fresh], earlier.values[old]));
        values[at] = takes_later ? later.values[fresh] : earlier.values[old];
        indices[at] = takes_later ? later.indices[fresh++] : earlier.indices[old++];
      }
    }
  }
};

// Joins the segments of each cut bag, in order. `partials` has one list for each run of the range
// of filters that starts at `begin`.
template <class Real>
void join_partials(std::vector<Partial<Real>>* partials, int64_t runs, int64_t begin, int64_t top,
                   const Output<Real>& output) {
  std::vector<Partial<Real>*> joined;
  for (int64_t run = 0; run < runs; ++run) {
    for (Partial<Real>& later : partials[run]) {
      if (joined.empty() || joined.back()->bag != later.bag) {
        joined.push_back(&later);
      } else {
        joined.back()->absorb(later, top);
      }
    }
  }
  for (Partial<Real>* whole : joined) {
    output.write(whole->bag, whole->windows, begin, whole->values.size() / top,
                 whole->values.data(), whole->indices.data());
  }
}

}  // namespace ordinal_ext::bag_pool::OX_ISA
OX_END_TARGET
