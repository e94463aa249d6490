// The gradients of the filters and their biases. A task owns some filters of one group.
#pragma once

#include <algorithm>
#include <array>
#include <vector>

#include "bag_pool/cpu/backward_terms.h"
#include "bag_pool/cpu/lookahead.h"
#include "common/threads.h"

OX_BEGIN_TARGET
namespace ordinal_ext::bag_pool::OX_ISA {

// One thread's work. It gathers the winners of a batch of bags, so that each filter's sum can stay
// in registers for many terms.
template <class Real>
class FilterSums {
 public:
  FilterSums(const BackwardParams& params, const std::vector<Bag>& bags, int64_t most_filters)
      : params_(params),
        bags_(bags),
        convert_(params.dtype),
        scale_reader_(params),
        reader_(params),
        depth_(params.grad_weight ? params.depth() : 0),
        batch_(std::max<int64_t>(1, kTermsAtOnce / params.top)),
        stride_(round_up(most_filters * params.top, 32) + 16),
        scales_((batch_ + 1) * stride_),
        windows_(batch_ * stride_),
        staging_(batch_),
        zeros_(depth_, -Real(0)) {
    for (int t = 0; t < batch_ * params.top; ++t)
      places_[t] = t / params.top * stride_ + t % params.top;
  }

  // Writes the gradients of filters `begin .. begin + count` of `group`.
  void write(int64_t group, int64_t begin, int64_t count) {
    const int64_t size = count * depth_, bags = params_.bags_per_group();
    const int64_t first_filter = group * params_.filters + begin;
    const bool in_place = convert_.is_identity() && params_.window == 1 && depth_ > 0;
    Real* sums = in_place ? static_cast<Real*>(params_.grad_weight) + first_filter * depth_
                          : sums_.reserve(size);
    bias_sums_.assign(count, 0);

    // Sums move into double every so often, so that their error does not grow with the batch.
    const int64_t per_carry = kTermsPerCarry / params_.top;
    carried_.assign(bags > per_carry ? size : 0, 0);
    for (int64_t done = 0; done == 0 || done < bags; done += per_carry) {
      for (int64_t i = 0; i < size && done > 0; ++i) carried_[i] += sums[i];
      const int64_t first = group * bags + done;
      sum_bags(first, first + std::min(per_carry, bags - done), begin, count, sums);
    }
    for (size_t i = 0; i < carried_.size(); ++i) sums[i] = carried_[i] + sums[i];

    if (depth_ > 0 && !in_place) write_weight(sums, first_filter, count);
    if (params_.grad_bias) {
      std::copy(bias_sums_.begin(), bias_sums_.end(), scales_.data());
      convert_.write(scales_.data(), count, params_.grad_bias, first_filter, 1);
    }
  }

 private:
  static constexpr int64_t kTermsAtOnce = 16, kTermsPerCarry = 256;

  // Sets `sums` to the terms of these bags.
  void sum_bags(int64_t first_bag, int64_t end_bag, int64_t begin, int64_t count, Real* sums) {
    const int64_t top = params_.top, winners = count * top;
    bool fresh = true;
    for (int64_t b = first_bag; fresh || b < end_bag; fresh = false) {
      check_interrupt();
      int slots = 0;
      for (; b < end_bag && slots < batch_; ++b) {
        const int64_t first = (b * params_.filters + begin) * top;
        Real* scales = &scales_[slots * stride_];
        scale_reader_.read(bags_[b], first, winners, scales);
        const int64_t terms = winners - std::count(scales, scales + winners, Real(0));
        if (terms == 0) continue;
        if (params_.grad_bias) add_to_biases(scales, count);
        if (depth_ > 0) find_windows(bags_[b], params_.indices + first, winners, terms, slots++);
      }
      if (depth_ > 0 && (fresh || slots > 0))
        add_windows(slots * top, count, sums, fresh, look_ahead(b, winners));
    }
  }

  // The next batch's rows, as far as they fit the cache and most of them will win something.
  Lookahead look_ahead(int64_t first_bag, int64_t winners) {
    upcoming_.clear();
    int64_t room = kSumsBytes / convert_.bytes;
    for (int64_t b = first_bag; b < std::min(first_bag + batch_, params_.bags.count); ++b) {
      const Bag& bag = bags_[b];
      if (bag.length > 2 * winners) continue;
      if ((room -= bag.length * params_.bags.features) < 0) break;
      reader_.list_memory(bag, 0, params_.windows_in(bag.length), upcoming_);
    }
    return Lookahead(upcoming_);
  }

  void add_to_biases(const Real* scales, int64_t count) {
    double* sums = bias_sums_.data();
    if (const int64_t top = params_.top; top == 1) {
      for (int64_t f = 0; f < count; ++f) sums[f] += scales[f];
    } else {
      for (int64_t rank = 0; rank < top; ++rank)
        for (int64_t f = 0; f < count; ++f) sums[f] += scales[f * top + rank];
    }
  }

  // Points to the window of each of a bag's `winners`, of which `terms` have a gradient. The others
  // point to zeros, since a branch on a scale would be unpredictable after a ReLU.
  void find_windows(const Bag& bag, const int64_t* indices, int64_t winners, int64_t terms,
                    int slot) {
    const Real *scales = &scales_[slot * stride_], *zeros = zeros_.data();
    const Real** windows = &windows_[slot * stride_];
    const int64_t count = params_.windows_in(bag.length);
    if (params_.bags.order && reader_.windows_are_rows() && count > 0) {
      const WindowReader<Real> reader = reader_;  // no store can alias a copy
      for (int64_t i = 0; i < winners; ++i) {
        const Real* row = reader.row(bag, std::min<uint64_t>(indices[i], count - 1));
        windows[i] = scales[i] != 0 ? row : zeros;
      }
      return;
    }
    Matrix<Real> all = reader_.in_place(bag, 0, count);
    if (!all.data) {
      // Copies either the whole bag or each winner's window, whichever is less.
      const int64_t whole = (count + params_.window - 1) * params_.bags.features;
      Real* staging = staging_[slot].reserve(std::min(whole, terms * depth_));
      if (whole > terms * depth_) {
        for (int64_t i = 0; i < winners; ++i)
          windows[i] = scales[i] != 0 ? reader_.read(bag, indices[i], 1, staging)[0] : zeros;
        return;
      }
      all = reader_.read(bag, 0, count, staging);
    }
    // In integers, since an index without a gradient may be anything.
    const uintptr_t origin = reinterpret_cast<uintptr_t>(all.data);
    const uintptr_t step = all.stride * sizeof(Real), none = reinterpret_cast<uintptr_t>(zeros);
    for (int64_t i = 0; i < winners; ++i) {
      const uintptr_t address = origin + indices[i] * step;
      windows[i] = reinterpret_cast<const Real*>(scales[i] != 0 ? address : none);
    }
  }

  [[gnu::noinline]] void add_windows(int terms, int64_t count, Real* sums, bool from_zero,
                                     Lookahead ahead) const {
    ahead.spread_over(count);
    const Real *scales = scales_.data(), *const *windows = windows_.data();
    const int64_t *places = places_.data(), top = params_.top, depth = depth_;
    add_terms<Real>(count, depth, from_zero, [=, &ahead](int64_t f) {
      ahead.step();
      const auto term_at = [=, scales = scales + f * top, windows = windows + f * top](int64_t t) {
        return Term<Real>{scales[places[t]], windows[places[t]]};
      };
      return Sum{0, terms, term_at, sums + f * depth};
    });
  }

  // From the order of a window to that of the weight.
  void write_weight(const Real* sums, int64_t first_filter, int64_t count) const {
    const int64_t features = params_.bags.features, window = params_.window;
    for (int64_t f = first_filter; f < first_filter + count; ++f) {
      for (int64_t tap = 0; tap < window; ++tap, sums += features)
        convert_.write(sums, features, params_.grad_weight, f * depth_ + tap, window);
    }
  }

  const BackwardParams& params_;
  const std::vector<Bag>& bags_;
  const Converter<Real> convert_;
  const ScaleReader<Real> scale_reader_;
  const WindowReader<Real> reader_;
  const int64_t depth_;   // 0 if only the biases' gradient is wanted
  const int64_t batch_;   // in bags, each of which has a slot in the next three arrays
  const int64_t stride_;  // of a slot: odd in cache lines, so that a column fits the cache
  Buffer<Real> scales_;
  Buffer<const Real*> windows_;
  std::vector<Buffer<Real>> staging_;
  std::array<int64_t, kMaxTop> places_;  // of the first filter's terms in the slots
  const std::vector<Real> zeros_;        // negative, since adding -0 changes no bit of any sum
  Buffer<Real> sums_;
  std::vector<Span> upcoming_;
  std::vector<double> carried_, bias_sums_;
};

template <class Real>
void filter_gradients(const BackwardParams& params, const std::vector<Bag>& bags,
                      const Threads& available) {
  if (params.filters == 0) return;
  const int64_t depth = params.grad_weight ? params.depth() : 0;
  const double terms = double(bags.size()) * params.filters * params.top;
  const Threads threads = available.limited_to(terms * (depth + 16), kTermWorkPerThread);
  const int64_t fitting = kSumsBytes / ((depth + 4 * params.top) * sizeof(Real)) + 1;
  const int64_t parts =
      round_up(ceil_div(params.filters, fitting), ceil_div(threads.count, params.groups));
  threads.share(params.groups * parts, [&](TaskQueue& queue) {
    FilterSums<Real> sums(params, bags, ceil_div(params.filters, parts));
    for (int64_t task; queue.pop(task);) {
      const int64_t part = task % parts, begin = part_begin(params.filters, parts, part);
      sums.write(task / parts, begin, part_begin(params.filters, parts, part + 1) - begin);
    }
  });
}

}  // namespace ordinal_ext::bag_pool::OX_ISA
OX_END_TARGET
