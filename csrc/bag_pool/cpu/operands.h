// Windows and filters as the kernels read them: `depth` contiguous reals, one row after another.
#pragma once

#include <algorithm>
#include <type_traits>
#include <utility>
#include <vector>

#include "bag_pool/bags.h"
#include "bag_pool/cpu/lookahead.h"
#include "common/buffer.h"
#include "isa/convert.h"

OX_BEGIN_TARGET
namespace ordinal_ext::bag_pool::OX_ISA {

// Element access to an array whose dtype is known only at run time.
template <class Real>
class Converter {
 public:
  explicit Converter(DType dtype) : Converter(dtype, dtype) {}

  // float32 is read as if it had first been cast to a half-precision `cast`.
  Converter(DType dtype, DType cast) {
    if constexpr (std::is_same_v<Real, float>) {
      if (dtype == DType::BFloat16) choose<BFloat16>();
      if (dtype == DType::Float16) choose<Float16>();
      if (dtype == DType::Float32 && cast == DType::BFloat16) read = read_through<BFloat16>;
      if (dtype == DType::Float32 && cast == DType::Float16) read = read_through<Float16>;
    }
  }

  bool is_identity() const { return read == read_as<Real>; }

  int64_t bytes = sizeof(Real);  // of a stored element
  void (*read)(const void* array, int64_t first, int64_t stride, int64_t count,
               Real* to) = read_as<Real>;
  void (*write)(const Real* from, int64_t count, void* array, int64_t first,
                int64_t stride) = write_as<Real>;

 private:
  template <class Stored>
  void choose() {
    bytes = sizeof(Stored);
    read = read_as<Stored>;
    write = write_as<Stored>;
  }

  template <class Stored>
  static void read_as(const void* array, int64_t first, int64_t stride, int64_t count, Real* to) {
    const Stored* from = static_cast<const Stored*>(array) + first;
    if (stride == 1) {
      convert(from, count, to);
    } else {
      for (int64_t i = 0; i < count; ++i) to[i] = from[i * stride];
    }
  }

  template <class Half>
  static void read_through(const void* array, int64_t first, int64_t stride, int64_t count,
                           Real* to) {
    constexpr int64_t kAtOnce = 256;
    for (int64_t done = 0; done < count; done += kAtOnce) {
      const int64_t size = std::min(kAtOnce, count - done);
      Half halves[kAtOnce];
      read_as<Real>(array, first + done * stride, stride, size, to + done);
      convert(to + done, size, halves);
      convert(halves, size, to + done);
    }
  }

  template <class Stored>
  static void write_as(const Real* from, int64_t count, void* array, int64_t first,
                       int64_t stride) {
    Stored* to = static_cast<Stored*>(array) + first;
    if (stride == 1) {
      convert(from, count, to);
    } else {
      for (int64_t i = 0; i < count; ++i) to[i * stride] = Stored(from[i]);
    }
  }
};

template <class Real>
struct Matrix {
  const Real* data;
  int64_t stride;

  const Real* operator[](int64_t row) const { return data + row * stride; }
};

// A window of k contiguous rows is itself one row of k * d values, and the next starts d later, so
// most windows are read in place. Those of another dtype or stride, or that reach past their bag
// or across a jump in `order`, are copied a block at a time.
template <class Real>
class WindowReader {
 public:
  explicit WindowReader(const Problem& problem) : WindowReader(problem, problem.dtype) {}

  // See `Converter` for `cast`.
  WindowReader(const Problem& problem, DType cast)
      : problem_(problem),
        convert_(problem.dtype, cast),
        dense_rows_(problem.bags.feature_stride == 1 || problem.bags.features == 1),
        dense_bags_(dense_rows_ && problem.bags.row_stride == problem.bags.features),
        readable_(convert_.is_identity() && (problem.window == 1 ? dense_rows_ : dense_bags_)) {}

  // Where row `row` of `bag` starts, in elements from `Bags::x`.
  int64_t row_offset(const Bag& bag, int64_t row) const {
    const Bags& bags = problem_.bags;
    if (!bags.order) return bag.first_element + row * bags.row_stride;
    const int64_t origin = bags.layout == Layout::Padded ? bag.first_element : 0;
    return origin + bags.order[bag.first_row + row] * bags.row_stride;
  }

  DType dtype() const { return problem_.dtype; }

  // Whether each window is one row of `dtype()`, with nothing between its elements.
  bool windows_are_stored_rows() const {
    return dense_rows_ && problem_.window == 1 && problem_.padding == 0;
  }
  template <class Stored>
  const Stored* stored_row(const Bag& bag, int64_t index) const {
    return static_cast<const Stored*>(problem_.bags.x) + row_offset(bag, index);
  }

  // Whether each window is one `row`, which can be read where it is in any order.
  bool windows_are_rows() const { return readable_ && windows_are_stored_rows(); }
  const Real* row(const Bag& bag, int64_t index) const { return stored_row<Real>(bag, index); }

  // Where the run of rows that follow one another in x, from `row` on, stops; by `end`.
  int64_t run_end(const Bag& bag, int64_t row, int64_t end) const {
    if (!problem_.bags.order) return end;
    const int64_t* order = problem_.bags.order + bag.first_row;
    while (++row < end && order[row] == order[row - 1] + 1) continue;
    return row;
  }

  // Windows `first .. first + count` of `bag`; null unless they can be read where they are.
  Matrix<Real> in_place(const Bag& bag, int64_t first, int64_t count) const {
    const int64_t begin = first - problem_.padding, end = begin + count - 1 + problem_.window;
    if (!readable_ || count == 0 || begin < 0 || end > bag.length) return {};
    if (run_end(bag, begin, end) < end) return {};
    return {static_cast<const Real*>(problem_.bags.x) + row_offset(bag, begin),
            problem_.bags.row_stride};
  }

  // The same windows, copied if need be to `staging`, which advances by at most `count * depth`.
  Matrix<Real> read(const Bag& bag, int64_t first, int64_t count, Real*& staging) const {
    if (const Matrix<Real> direct = in_place(bag, first, count); direct.data) return direct;
    const Bags& bags = problem_.bags;
    const int64_t begin = first - problem_.padding, end = begin + count - 1 + problem_.window;
    Real* copy = std::exchange(staging, staging + (end - begin) * bags.features);
    copy_rows(bag, begin, end, copy);
    return {copy, bags.features};
  }

  // Calls `take` with each of those windows.
  template <class Take>
  void for_each(const Bag& bag, int64_t first, int64_t count, Real*& staging,
                const Take& take) const {
    if (windows_are_rows()) {
      for (int64_t i = first; i < first + count; ++i) take(row(bag, i));
    } else {
      const Matrix<Real> windows = read(bag, first, count, staging);
      for (int64_t i = 0; i < count; ++i) take(windows[i]);
    }
  }

  // Adds the memory of those windows to `spans`, where it is worth fetching ahead.
  void list_memory(const Bag& bag, int64_t first, int64_t count, std::vector<Span>& spans) const {
    const Bags& bags = problem_.bags;
    const int64_t top = first - problem_.padding;
    const int64_t end = std::min(top + count - 1 + problem_.window, bag.length);
    const int64_t start = std::max<int64_t>(top, 0), row_bytes = bags.features * convert_.bytes;
    if (!dense_rows_ || start >= end) return;
    const auto address = [&](int64_t row) {
      return reinterpret_cast<uintptr_t>(bags.x) + row_offset(bag, row) * convert_.bytes;
    };
    if (bags.order && row_bytes <= kNarrowBytes) {
      // Narrow rows that lie close together are quicker to fetch with their holes than to list.
      const Span all{address(start), address(end - 1) + row_bytes};
      if (all.end - all.begin <= uint64_t(4 * (end - start) * row_bytes))
        return spans.push_back(all);
    }
    for (int64_t row = start, stop; row < end; row = stop) {
      stop = dense_bags_ ? run_end(bag, row, end) : row + 1;
      const uintptr_t begin = address(row);
      if (spans.empty() || spans.back().end != begin) spans.push_back({begin, begin});
      spans.back().end += (stop - row) * row_bytes;
    }
  }

 private:
  static constexpr int64_t kNarrowBytes = 2 * kCacheLine;

  void copy_rows(const Bag& bag, int64_t begin, int64_t end, Real* to) const {
    const Bags& bags = problem_.bags;
    const int64_t inside_begin = std::clamp<int64_t>(0, begin, end);
    const int64_t inside_end = std::clamp(bag.length, inside_begin, end);
    to = std::fill_n(to, (inside_begin - begin) * bags.features, Real(0));
    for (int64_t row = inside_begin, stop; row < inside_end; row = stop) {
      stop = dense_bags_ ? run_end(bag, row, inside_end) : row + 1;
      const int64_t count = (stop - row) * bags.features;
      convert_.read(bags.x, row_offset(bag, row), dense_rows_ ? 1 : bags.feature_stride, count, to);
      to += count;
    }
    std::fill_n(to, (end - inside_end) * bags.features, Real(0));
  }

  const Problem& problem_;
  const Converter<Real> convert_;
  const bool dense_rows_, dense_bags_, readable_;
};

// Filters `first .. first + count`, counted over all groups, in the order of a window: [count,
// window, features]. Uses `storage` if it must copy.
template <class Real>
const Real* read_filters(const Problem& problem, int64_t first, int64_t count,
                         Buffer<Real>& storage) {
  const Converter<Real> convert(problem.dtype);
  const int64_t depth = problem.depth(), features = problem.bags.features;
  if (convert.is_identity() && problem.window == 1)
    return static_cast<const Real*>(problem.weight) + first * depth;
  Real* to = storage.reserve(count * depth);
  for (int64_t filter = first; filter < first + count; ++filter) {
    for (int64_t tap = 0; tap < problem.window; ++tap, to += features) {
      convert.read(problem.weight, filter * depth + tap, problem.window, features, to);
    }
  }
  return storage.data();
}

}  // namespace ordinal_ext::bag_pool::OX_ISA
OX_END_TARGET
