// The backward pass, which touches only the winning windows. Each element of a gradient has one
// owner, which adds its terms in a fixed order, so the thread count changes no bit.
#include <algorithm>
#include <utility>
#include <vector>

#include "bag_max/cpu/kernels.h"
#include "bag_max/cpu/lookahead.h"
#include "bag_max/cpu/operands.h"
#include "common/buffer.h"
#include "isa/vector.h"

OX_BEGIN_TARGET
namespace ordinal_ext::bag_max::OX_ISA {

template <class Real>
struct Term {
  Real scale;
  const Real* values;
};

constexpr int kSumVectors = 8;  // kept in registers

// `add_terms` for elements `begin .. end`, which are at most `kVectors` vectors and at least one.
template <int kVectors, int kWidth, class Real, class TermAt>
OX_INLINE void add_in_registers(uint32_t terms, const TermAt& term_at, int64_t begin, int64_t end,
                                Real* sums) {
  if constexpr (kVectors > 1) {
    if (end - begin <= (kVectors - 1) * kWidth)
      return add_in_registers<kVectors - 1, kWidth>(terms, term_at, begin, end, sums);
  }
  // The last vector may overlap the one before. Both then store the same values.
  const auto place = [=](int v) { return v + 1 < kVectors ? begin + v * kWidth : end - kWidth; };
  Vector<Real, kWidth> totals[kVectors];
  OX_UNROLL for (int v = 0; v < kVectors; ++v) totals[v] = load_n<kWidth>(sums + place(v));
  for (; terms; terms &= terms - 1) {
    const Term<Real> term = term_at(__builtin_ctz(terms));
    const auto scale = term.scale - Vector<Real, kWidth>{};
    OX_UNROLL for (int v = 0; v < kVectors; ++v) totals[v] =
        multiply_add(scale, load_n<kWidth>(term.values + place(v)), totals[v]);
  }
  OX_UNROLL for (int v = 0; v < kVectors; ++v) store(sums + place(v), totals[v]);
}

// Adds `scale * values` of `term_at(t)` to `sums`, for each bit t of `terms`, in order.
template <class Real, int kWidth = kLanes<Real>, class TermAt>
OX_INLINE void add_terms(uint32_t terms, const TermAt& term_at, int64_t count, Real* sums) {
  if constexpr (kWidth * sizeof(Real) < 16) {
    for (; terms; terms &= terms - 1) {
      const Term<Real> term = term_at(__builtin_ctz(terms));
      for (int64_t i = 0; i < count; ++i)
        sums[i] = multiply_add(term.scale, term.values[i], sums[i]);
    }
  } else if (count < kWidth) {
    add_terms<Real, kWidth / 2>(terms, term_at, count, sums);
  } else if constexpr (kWidth < kLanes<Real>) {
    add_in_registers<2, kWidth>(terms, term_at, 0, count, sums);
  } else {
    for (int64_t begin = 0, end; begin < count; begin = end) {
      end = std::min(count, begin + kSumVectors * kWidth);
      if (end < count && count - end < kWidth) end -= kWidth;
      add_in_registers<kSumVectors, kWidth>(terms, term_at, begin, end, sums);
    }
  }
}

template <class Real>
class Backward {
 public:
  Backward(const BackwardParams& params, const std::vector<Bag>& bags)
      : params_(params), bags_(bags), convert_(params.dtype), reader_(params) {}

  // Tasks own groups of filters.
  void filter_gradients(const Threads& available) const {
    const int64_t depth = params_.grad_weight ? params_.depth() : 0;
    const Threads threads =
        available.limited_to(double(bags_.size()) * params_.filters * (depth + 16), kWorkPerThread);
    const int64_t fitting = kBlockBytes / (depth * sizeof(Real) + 1) + 1;
    const int64_t groups = round_up(ceil_div(params_.filters, fitting), threads.count);
    threads.for_each(groups, [&](int64_t group) {
      const int64_t begin = part_begin(params_.filters, groups, group);
      sum_over_bags(begin, part_begin(params_.filters, groups, group + 1) - begin, depth);
    });
  }

  // Tasks own blocks of rows, and so also zero the padding and holes among them.
  void input_gradient(const Threads& available) const {
    const Bags& x = params_.bags;
    const int64_t rows = x.layout == Layout::Padded ? x.count * x.rows : x.rows;
    if (rows == 0 || x.features == 0) return;
    Buffer<Real> converted;
    const Matrix<Real> filters = read_filters(params_, 0, params_.filters, converted);
    const int64_t block = std::min<int64_t>(rows, kBlockBytes / (x.features * sizeof(Real)) + 1);
    const double work =
        double(rows) * x.features + double(x.count) * params_.filters * params_.depth();
    available.limited_to(work, kWorkPerThread).share(ceil_div(rows, block), [&](TaskQueue& queue) {
      const bool in_place = convert_.is_identity();
      Buffer<Real> scales(2 * params_.filters), wide(in_place ? 0 : block * x.features);
      for (int64_t task; queue.pop(task);) {
        const int64_t begin = task * block, end = std::min(rows, begin + block);
        Real* sums =
            in_place ? static_cast<Real*>(params_.grad_x) + begin * x.features : wide.data();
        sum_over_filters(filters, begin, end, scales.data(), sums);
        if (!in_place)
          convert_.write(sums, (end - begin) * x.features, params_.grad_x, begin * x.features, 1);
      }
    });
  }

 private:
  static constexpr double kWorkPerThread = 1 << 17;
  static constexpr int64_t kBlockBytes = 256 << 10;
  static constexpr int kBagsAtOnce = 16;
  static constexpr int64_t kBagsPerCarry = 256;

  // Scratch space for the winners of kBagsAtOnce bags, [bag, filter].
  struct Winners {
    Winners(int64_t filters, int64_t depth)
        : stride(round_up(filters, 32) + 16),
          scales((kBagsAtOnce + 1) * stride),
          staging(kBagsAtOnce * depth),
          windows(kBagsAtOnce * stride),
          with_gradient(filters) {}

    const int64_t stride;  // odd in cache lines, so that a column fits the cache
    Buffer<Real> scales, staging;
    Buffer<const Real*> windows;
    Buffer<uint32_t> with_gradient;  // for each filter, a bit for each bag
  };

  // The gradients of a bag's winning responses, for filters `begin .. begin + count`; zero where
  // there is no such winner. `scales` needs room for twice `count`.
  void read_scales(int64_t bag, int64_t begin, int64_t count, Real* scales) const {
    const int64_t first = bag * params_.filters + begin;
    convert_.read(params_.grad_values, first, 1, count, scales);
    if (const Activation activation = params_.activation; activation != Activation::None) {
      Real* results = scales + count;
      convert_.read(params_.values, first, 1, count, results);
      for (int64_t f = 0; f < count; ++f)
        scales[f] = activation_backward(activation, scales[f], results[f]);
    }
    const uint64_t windows = params_.windows_in(bags_[bag].length);
    const int64_t* indices = params_.indices + first;
    for (int64_t f = 0; f < count; ++f) scales[f] = uint64_t(indices[f]) < windows ? scales[f] : 0;
  }

  void sum_over_bags(int64_t begin, int64_t count, int64_t depth) const {
    // Sums move into double every so often, so that their error does not grow with the batch.
    const int64_t size = count * depth, bags = bags_.size();
    std::vector<Real> sums(size);
    std::vector<double> carried(bags > kBagsPerCarry ? size : 0), bias_sums(count);
    Winners winners(count, depth);
    for (int64_t first = 0; first < bags; first += kBagsAtOnce) {
      check_interrupt();
      if (first > 0 && first % kBagsPerCarry == 0) {
        for (int64_t i = 0; i < size; ++i) carried[i] += std::exchange(sums[i], 0);
      }
      const int batch = std::min<int64_t>(kBagsAtOnce, bags - first);
      for (int b = 0; b < batch; ++b) {
        Real* own = &winners.scales[b * winners.stride];
        read_scales(first + b, begin, count, own);
        for (int64_t f = 0; f < count; ++f) bias_sums[f] += own[f];
      }
      if (depth > 0) add_winners(first, batch, begin, count, winners, sums.data());
    }
    for (size_t i = 0; i < carried.size(); ++i) sums[i] = carried[i] + sums[i];

    const int64_t features = params_.bags.features, window = params_.window;
    for (int64_t f = 0; f < count && depth > 0; ++f) {
      for (int64_t tap = 0; tap < window; ++tap) {
        convert_.write(&sums[f * depth + tap * features], features, params_.grad_weight,
                       (begin + f) * depth + tap, window);
      }
    }
    if (params_.grad_bias) {
      std::copy(bias_sums.begin(), bias_sums.end(), winners.scales.data());
      convert_.write(winners.scales.data(), count, params_.grad_bias, begin, 1);
    }
  }

  // Adds the winners of bags `first .. first + batch`, whose scales have been read. A branch on a
  // scale would be unpredictable after a ReLU, so the bags to add are marked as bits.
  void add_winners(int64_t first, int batch, int64_t begin, int64_t count, Winners& winners,
                   Real* sums) const {
    const int64_t depth = params_.depth(), filters = params_.filters, stride = winners.stride;
    const int64_t* indices = params_.indices + first * filters + begin;
    const Bag* bags = &bags_[first];
    const Real* scales = winners.scales.data();
    const Real** windows = winners.windows.data();
    uint32_t *with_gradient = winners.with_gradient.data(), to_copy = 0;
    std::fill_n(with_gradient, count, 0);
    for (int b = 0; b < batch; ++b) {
      const Matrix<Real> whole = reader_.in_place(bags[b], 0, params_.windows_in(bags[b].length));
      to_copy |= uint32_t{!whole.data} << b;
      for (int64_t f = 0; f < count; ++f)
        with_gradient[f] |= uint32_t{scales[b * stride + f] != 0} << b;
      for (int64_t f = 0; f < count && whole.data; ++f) {
        const int64_t wanted = -int64_t{scales[b * stride + f] != 0};
        windows[b * stride + f] = whole[indices[b * filters + f] & wanted];
      }
    }
    Lookahead ahead = to_copy ? Lookahead() : next_bags(bags, batch, with_gradient, count);
    for (int64_t f = 0; f < count; ++f, sums += depth) {
      ahead.step();
      Real* staged = winners.staging.data();
      for (uint32_t left = with_gradient[f] & to_copy; left; left &= left - 1) {
        const int b = __builtin_ctz(left);
        windows[b * stride + f] = reader_.read(bags[b], indices[b * filters + f], 1, staged)[0];
      }
      const auto term_at = [=](int64_t b) {
        return Term<Real>{scales[b * stride + f], windows[b * stride + f]};
      };
      if (with_gradient[f]) add_terms(with_gradient[f], term_at, depth, sums);
    }
  }

  // Winners are read in no order, and each miss is waited for. If these bags have more winners
  // than rows, the next probably do too, and are worth fetching whole.
  Lookahead next_bags(const Bag* bags, int batch, const uint32_t* with_gradient,
                      int64_t filters) const {
    const Bag &first = bags[0], &last = bags[batch - 1];
    const int64_t span =
        last.first_element + last.length * params_.bags.row_stride - first.first_element;
    int64_t winners = 0;
    for (int64_t f = 0; f < filters; ++f) winners += __builtin_popcount(with_gradient[f]);
    if (span <= 0 || winners * params_.depth() < span) return {};
    const Real* rows = static_cast<const Real*>(params_.bags.x) + first.first_element;
    return Lookahead(rows, span * sizeof(Real), filters);
  }

  // Fills `sums` with the gradient of rows `begin .. end`.
  void sum_over_filters(const Matrix<Real>& filters, int64_t begin, int64_t end, Real* scales,
                        Real* sums) const {
    const int64_t features = params_.bags.features, count = params_.filters;
    std::fill_n(sums, (end - begin) * features, Real(0));
    const auto ends_before = [&](const Bag& bag) { return bag.first_row + bag.length <= begin; };
    size_t b = std::partition_point(bags_.begin(), bags_.end(), ends_before) - bags_.begin();
    for (; b < bags_.size() && bags_[b].first_row < end; ++b) {
      const Bag& bag = bags_[b];
      const int64_t low = std::max(begin, bag.first_row),
                    high = std::min(end, bag.first_row + bag.length);
      read_scales(b, 0, count, scales);
      for (int64_t f = 0; f < count; ++f) {
        if (scales[f] == 0) continue;
        const int64_t top = bag.first_row + params_.indices[b * count + f] - params_.padding;
        const int64_t from = std::max(top, low), to = std::min(top + params_.window, high);
        if (from >= to) continue;
        const Term<Real> term{scales[f], filters[f] + (from - top) * features};
        add_terms(
            1, [=](int) { return term; }, (to - from) * features, sums + (from - begin) * features);
      }
    }
  }

  const BackwardParams& params_;
  const std::vector<Bag>& bags_;
  const Converter<Real> convert_;
  const WindowReader<Real> reader_;
};

template <class Real>
void backward_as(const BackwardParams& params, const std::vector<Bag>& bags,
                 const Threads& threads) {
  const Backward<Real> backward(params, bags);
  if (params.grad_weight || params.grad_bias) backward.filter_gradients(threads);
  if (params.grad_x) backward.input_gradient(threads);
}

void backward(const BackwardParams& params, const std::vector<Bag>& bags, const Threads& threads) {
  (params.dtype == DType::Float64 ? backward_as<double> : backward_as<float>)(params, bags,
                                                                              threads);
}

}  // namespace ordinal_ext::bag_max::OX_ISA
OX_END_TARGET
