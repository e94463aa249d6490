// What every back end of the bag max-pooling convolution is given.
#pragma once

#include <cmath>
#include <cstdint>

#include "common/dtype.h"

namespace ordinal_ext::bag_pool {

enum class Activation { None, Relu, Tanh, Sigmoid };

enum class Layout {
  Offsets,  // bag b is rows offsets[b] .. offsets[b + 1]; they run from 0 to `rows`
  Lengths,  // bags follow one another; the lengths sum to `rows`
  Holes,    // bag b is lengths[b] rows from offsets[b], and ends by offsets[b + 1] <= `rows`
  Padded,   // bag b is the first lengths[b] of its own `rows` rows, or all without `lengths`
};

inline constexpr int64_t kMaxTop = 64;

// The rows, and how they divide into bags. The values of `offsets`, `lengths` and `order` are not
// yet checked.
struct Bags {
  Layout layout;
  const void* x;
  int64_t count;
  int64_t rows;  // of each bag if Padded, else of all together
  int64_t features;
  int64_t bag_stride;  // in elements, like the other strides; 0 unless Padded
  int64_t row_stride;
  int64_t feature_stride;
  IntArray offsets;
  IntArray lengths;
  // Null, or a permutation of the rows: where the layout says row p, it means row order[p] of x. A
  // padded batch has one for each bag, end to end, which counts that bag's own rows.
  const int64_t* order;

  OX_HOST_DEVICE int64_t total_rows() const {
    return layout == Layout::Padded ? count * rows : rows;
  }

  // Describes the same bags by their `ForwardParams::table`.
  void use_table(const int64_t* table) {
    if (layout != Layout::Padded) layout = Layout::Holes, offsets = {table};
    lengths = {table + count + 1};
  }
};

// Window i of a bag covers its rows i - padding .. i - padding + window; rows outside it are zeros.
struct Problem {
  DType dtype;  // of every floating-point array, but see `wide`
  Bags bags;
  const void* weight;  // [groups, filters, features, window], contiguous
  int64_t filters;     // of one group
  int64_t window;
  int64_t padding;
  Activation activation;
  int64_t top = 1;     // winners for each bag and filter
  int64_t groups = 1;  // equal runs of bags, each with its own filters
  bool wide = false;   // the dtype is a half one, but values and their gradients are float32

  OX_HOST_DEVICE DType values_dtype() const { return wide ? DType::Float32 : dtype; }
  OX_HOST_DEVICE int64_t bags_per_group() const { return bags.count / groups; }

  OX_HOST_DEVICE int64_t depth() const { return window * bags.features; }

  // An empty bag has no window, whatever the padding; any other has at least one.
  OX_HOST_DEVICE int64_t windows_in(int64_t length) const {
    const int64_t whole = length + 2 * padding - window + 1;
    return length == 0 ? 0 : whole > 1 ? whole : 1;
  }
};

// A bag's winners come highest first. Where it has too few windows, the rest are 0 with index -1.
struct ForwardParams : Problem {
  const void* bias;  // [groups, filters], or null
  void* values;      // [bags, filters, top], uninitialised
  int64_t* indices;  // likewise
  // Null, or [2, bags + 1], uninitialised: each bag's first row and then the number of all rows,
  // counting a padded batch end to end; each bag's length and then 0.
  int64_t* table = nullptr;
  bool allow_tf32 = false;
};

// Arrays are contiguous. A gradient is null if it is not wanted, and else uninitialised. A winner
// whose gradient is exactly zero adds nothing, even where its row or filter is not finite.
struct BackwardParams : Problem {
  const void* grad_values;  // [bags, filters, top]
  const void* values;       // from the forward pass
  const int64_t* indices;   // likewise, but not trusted to be in range
  void* grad_x;             // the shape of x
  void* grad_weight;
  void* grad_bias;
};

template <class Real>
OX_HOST_DEVICE Real activate(Activation activation, Real value) {
  switch (activation) {
    case Activation::Relu:
      return value < 0 ? Real(0) : value;  // keeps NaN
    case Activation::Tanh:
      return std::tanh(value);
    case Activation::Sigmoid:
      return 1 / (1 + std::exp(-value));
    default:
      return value;
  }
}

// The gradient before the activation, from the one after it and the activation's own result.
template <class Real>
OX_HOST_DEVICE Real activation_backward(Activation activation, Real gradient, Real result) {
  if (gradient == 0) return 0;
  switch (activation) {
    case Activation::Relu:
      return result <= 0 ? Real(0) : gradient;
    case Activation::Tanh:
      return gradient * (1 - result * result);
    case Activation::Sigmoid:
      return gradient * (1 - result) * result;
    default:
      return gradient;
  }
}

// Whether `later`, from a window of higher index, displaces `earlier`: the first NaN or maximum
// wins.
template <class Real>
OX_HOST_DEVICE bool displaces(Real later, Real earlier) {
  return !(later <= earlier) && earlier == earlier;
}

}  // namespace ordinal_ext::bag_pool
