#include "top_push/vector.h"

#include "isa/vector.h"

OX_BEGIN_TARGET
namespace ordinal_ext::top_push::OX_ISA {
namespace {

// Several rows at once share the loads of the other operand, and hide the latency of their sums.
constexpr size_t kRowsAtOnce = 4;

template <size_t kRows, typename T>
OX_INLINE void dot_some(const T* const* rows, const Vector& b, double* results) {
  constexpr size_t kSums = 8, kWidth = kLanes<double>, kParts = kSums / kWidth;
  using Doubles = ordinal_ext::Vector<double>;
  const size_t size = b.size(), whole = size / kSums * kSums;
  Doubles sums[kRows][kParts] = {};
  for (size_t i = 0; i < whole; i += kSums) {
    for (size_t part = 0; part < kParts; ++part) {
      const size_t at = i + part * kWidth;
      const Doubles right = load(&b[at]);
      for (size_t r = 0; r < kRows; ++r)
        sums[r][part] += __builtin_convertvector(load_n<kWidth>(rows[r] + at), Doubles) * right;
    }
  }
  for (size_t r = 0; r < kRows; ++r) {
    const auto pair = [&](size_t k) {
      return sums[r][k / kWidth][k % kWidth] + sums[r][(k + 4) / kWidth][(k + 4) % kWidth];
    };
    double total = (pair(0) + pair(2)) + (pair(1) + pair(3));
    for (size_t i = whole; i < size; ++i) total += rows[r][i] * b[i];
    results[r] = total;
  }
}

template <typename T>
void dot_all(const T* const* rows, size_t count, const Vector& b, double* results) {
  size_t i = 0;
  for (; i + kRowsAtOnce <= count; i += kRowsAtOnce)
    dot_some<kRowsAtOnce>(rows + i, b, results + i);
  for (; i < count; ++i) dot_some<1>(rows + i, b, results + i);
}

template <size_t kRows>
OX_INLINE void add_some(Vector& target, double scale, const double* weights,
                        const Vector* sources) {
  double scales[kRows];
  const double* from[kRows];
  for (size_t r = 0; r < kRows; ++r) {
    scales[r] = scale * weights[r];
    from[r] = sources[r].data();
  }
  double* __restrict to = target.data();
  for (size_t i = 0, size = target.size(); i < size; ++i) {
    double sum = to[i];
    for (size_t r = 0; r < kRows; ++r) sum += scales[r] * from[r][i];
    to[i] = sum;
  }
}

}  // namespace

void dot_rows(const float* const* rows, size_t count, const Vector& b, double* results) {
  dot_all(rows, count, b, results);
}

void dot_rows(const double* const* rows, size_t count, const Vector& b, double* results) {
  dot_all(rows, count, b, results);
}

void add_rows(Vector& target, double scale, const double* weights, const Vector* sources,
              size_t count) {
  size_t j = 0;
  for (; j + kRowsAtOnce <= count; j += kRowsAtOnce)
    add_some<kRowsAtOnce>(target, scale, weights + j, sources + j);
  for (; j < count; ++j) add_some<1>(target, scale, weights + j, sources + j);
}

}  // namespace ordinal_ext::top_push::OX_ISA
OX_END_TARGET
