// The gradient of the rows. A task owns a block of positions, so it also zeroes the padding and the
// holes among them.
#pragma once

#include <algorithm>
#include <cstring>
#include <vector>

#include "bag_max/cpu/backward_terms.h"
#include "common/threads.h"

OX_BEGIN_TARGET
namespace ordinal_ext::bag_max::OX_ISA {

// One thread's work. It sums a bag's rows in the cache, and then writes each of them once.
template <class Real>
class RowSums {
 public:
  RowSums(const BackwardParams& params, const std::vector<Bag>& bags, Matrix<Real> filters,
          int64_t most_rows)
      : params_(params),
        bags_(bags),
        filters_(filters),
        convert_(params.dtype),
        scale_reader_(params),
        features_(params.bags.features),
        margin_(params.window - 1),
        sums_((most_rows + 2 * margin_) * features_) {}

  // Writes the gradient of the rows at positions `begin .. end`.
  void write(int64_t begin, int64_t end) {
    const auto ends_before = [&](const Bag& bag) { return bag.first_row + bag.length <= begin; };
    size_t b = std::partition_point(bags_.begin(), bags_.end(), ends_before) - bags_.begin();
    for (; b < bags_.size() && bags_[b].first_row < end; ++b) {
      const Bag& bag = bags_[b];
      const int64_t low = std::max(begin, bag.first_row);
      const int64_t high = std::min(end, bag.first_row + bag.length);
      if (low == high) continue;
      write_zeros(begin, low);
      write_piece(b, low, high);
      begin = high;
    }
    write_zeros(begin, end);
  }

 private:
  static constexpr int64_t kWinnersAtOnce = 1024;

  // Calls `body(position, row, count)` for each run of positions whose rows follow one another.
  template <class Body>
  void for_each_run(int64_t begin, int64_t end, const Body& body) const {
    const Bags& x = params_.bags;
    if (!x.order) return body(begin, begin, end - begin);
    for (int64_t base = 0, limit = begin; begin < end;) {
      if (begin == limit) {
        base = x.layout == Layout::Padded ? begin / x.rows * x.rows : 0;
        limit = std::min(end, base + x.rows);
      }
      int64_t count = 1;
      while (begin + count < limit && x.order[begin + count] == x.order[begin] + count) ++count;
      body(begin, base + x.order[begin], count);
      begin += count;
    }
  }

  void write_zeros(int64_t begin, int64_t end) const {
    const int64_t bytes = features_ * convert_.bytes;
    for_each_run(begin, end, [&](int64_t, int64_t row, int64_t count) {
      std::memset(static_cast<char*>(params_.grad_x) + row * bytes, 0, count * bytes);
    });
  }

  // Positions `begin .. end` of bag `b`. The sums have a margin on each side, which takes what
  // windows add outside the piece.
  void write_piece(int64_t b, int64_t begin, int64_t end) {
    std::fill_n(sums_.data(), (end - begin + 2 * margin_) * features_, Real(0));
    const int64_t winners = params_.filters * params_.top;
    const int64_t first_window = begin - bags_[b].first_row + params_.padding - margin_;
    for (int64_t done = 0; done < winners; done += kWinnersAtOnce) {
      const int64_t count = std::min(kWinnersAtOnce, winners - done);
      add_filters(b, done, select(b, done, count, first_window, end - begin + margin_));
    }
    for_each_run(begin, end, [&](int64_t position, int64_t row, int64_t count) {
      convert_.write(&sums_[(position - begin + margin_) * features_], count * features_,
                     params_.grad_x, row * features_, 1);
    });
  }

  // Lists those of `count` winners of bag `b` that have a gradient, and one of the given windows.
  int select(int64_t b, int64_t first, int count, int64_t first_window, uint64_t windows) {
    first += b * params_.filters * params_.top;
    scale_reader_.read(bags_[b], first, count, scales_);
    const int64_t* indices = params_.indices + first;
    int listed = 0;
    for (int i = 0; i < count; ++i) {
      const uint64_t window = uint64_t(indices[i]) - first_window;
      selected_[listed] = {uint32_t(i), uint32_t(window)};
      listed += (window < windows) & (scales_[i] != 0);
    }
    return listed;
  }

  [[gnu::noinline]] void add_filters(int64_t b, int64_t first, int count) {
    const int64_t top = params_.top, features = features_, stride = filters_.stride;
    const Real* filters = filters_[b / params_.bags_per_group() * params_.filters + first / top];
    // Divides by `top`, exactly for such small numbers.
    const uint32_t skipped = first % top, reciprocal = ceil_div(1 << 20, top);
    const Selected* selected = selected_;
    const auto term_at = [=, scales = scales_](int64_t i, int) {
      const uint32_t winner = selected[i].winner, filter = (winner + skipped) * reciprocal >> 20;
      return Term<Real>{scales[winner], filters + filter * stride};
    };
    const auto sum_at = [=, sums = sums_.data()](int64_t i) {
      return sums + selected[i].window * features;
    };
    add_terms<Real>(count, 1, params_.depth(), term_at, sum_at);
  }

  struct Selected {
    uint32_t winner, window;
  };

  const BackwardParams& params_;
  const std::vector<Bag>& bags_;
  const Matrix<Real> filters_;
  const Converter<Real> convert_;
  const ScaleReader<Real> scale_reader_;
  const int64_t features_, margin_;
  Buffer<Real> sums_;
  Real scales_[2 * kWinnersAtOnce];
  Selected selected_[kWinnersAtOnce];
};

template <class Real>
void row_gradients(const BackwardParams& params, const std::vector<Bag>& bags,
                   const Threads& available) {
  const int64_t rows = params.bags.total_rows(), features = params.bags.features;
  if (rows == 0 || features == 0) return;
  Buffer<Real> converted;
  const Matrix<Real> filters = read_filters(params, 0, params.groups * params.filters, converted);
  const int64_t block = std::min<int64_t>(rows, kSumsBytes / (features * sizeof(Real)) + 1);
  const double terms = double(bags.size()) * params.filters * params.top;
  const double work = double(rows) * features + terms * params.depth();
  available.limited_to(work, kTermWorkPerThread)
      .share(ceil_div(rows, block), [&](TaskQueue& queue) {
        RowSums<Real> sums(params, bags, filters, block);
        for (int64_t task; queue.pop(task);)
          sums.write(task * block, std::min(rows, (task + 1) * block));
      });
}

}  // namespace ordinal_ext::bag_max::OX_ISA
OX_END_TARGET
