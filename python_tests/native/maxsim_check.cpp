// `maxsim` on seeded random stores, with each instruction set, and float16 against its definition.
// Arrays have no spare element, so a sanitizer sees any overrun.
#include <algorithm>
#include <cmath>

#include "isa/convert.h"
#include "isa/dispatch.h"
#include "maxsim/cpu.h"
#include "support.h"

using namespace ordinal_ext;
using namespace ordinal_ext::maxsim;
using namespace ordinal_ext::checks;

// Small integers make every sum exact.
template <class Stored>
class Case {
 public:
  using Real = RealOf<Stored>;

  Case(DType dtype, int seed) : random_(seed), seed_(seed) {
    const int64_t count = random_.between(1, 6), longest = random_.among({3, 60, 400});
    for (int64_t id = 0; id < count; ++id)
      offsets_.push_back(offsets_.back() + random_.between(0, longest));
    problem_.dtype = dtype == DType::Float64 ? dtype : DType::Float32;
    problem_.query_count = random_.between(1, 3);
    problem_.query_rows = random_.between(1, 40);
    problem_.features = random_.among({1, 19, 100});
    problem_.columns = random_.between(1, 4);
    const int64_t rows = problem_.query_count * problem_.query_rows;
    const int64_t scores = problem_.query_count * problem_.columns;
    draw(queries_, rows * problem_.features, -2, 2);
    draw(rows_, offsets_.back() * problem_.features, -2, 2);
    draw(mask_, rows, 0, 3);
    draw(candidates_, scores, kNone, count - 1);
    draw(upstream_, scores, -1, 2);
    problem_.queries = queries_.data();
    problem_.candidates = {{candidates_.data()}, {problem_.columns, 1, 0}};
    Corpus& corpus = problem_.documents;
    corpus.layout = Layout::Offsets, corpus.dtype = dtype, corpus.data = rows_.data();
    corpus.groups = 1, corpus.count = count, corpus.rows = offsets_.back();
    corpus.row_stride = problem_.features, corpus.feature_stride = 1;
    corpus.offsets = {{offsets_.data()}, {0, 1, 0}};

    scores_.resize(scores), grad_queries_.resize(queries_.size()), grad_rows_.resize(rows_.size());
    for (int64_t score = 0; score < scores; ++score) add_to_reference(score);
  }

  void check(int64_t threads) const {
    std::vector<Real> scores(scores_.size(), NAN), grad_queries(queries_.size(), NAN);
    std::vector<Stored> grad_rows(rows_.size(), Stored(NAN));
    std::vector<int64_t> winners(scores.size() * problem_.query_rows, INT64_MAX);
    const IntTensor mask{{mask_.data()}, {problem_.query_rows, 1, 0}};
    forward_on_cpu({problem_, mask, scores.data(), winners.data(), false}, plain_threads(threads));
    backward_on_cpu(
        {problem_, upstream_.data(), winners.data(), grad_queries.data(), grad_rows.data()},
        plain_threads(threads));
    require(holds(scores, scores_), "the scores", seed_);
    require(holds(grad_queries, grad_queries_), "the gradient of the queries", seed_);
    require(holds(grad_rows, grad_rows_), "the gradient of the documents", seed_);
  }

 private:
  template <class T>
  void draw(std::vector<T>& array, int64_t size, int64_t low, int64_t high) {
    array.resize(size);
    for (T& value : array) value = T(random_.between(low, high));
  }

  void add_to_reference(int64_t score) {
    const int64_t id = candidates_[score], features = problem_.features;
    if (id == kNone) scores_[score] = -INFINITY;
    if (id == kNone || offsets_[id] == offsets_[id + 1]) return;
    const int64_t first = score / problem_.columns * problem_.query_rows;
    for (int64_t q = first; q < first + problem_.query_rows; ++q) {
      if (!mask_[q]) continue;
      std::vector<double> products;
      for (int64_t row = offsets_[id]; row < offsets_[id + 1]; ++row) {
        double& product = products.emplace_back();
        for (int64_t c = 0; c < features; ++c)
          product += queries_[q * features + c] * rows_[row * features + c];
      }
      const auto best = std::max_element(products.begin(), products.end());
      const int64_t row = offsets_[id] + (best - products.begin());
      scores_[score] += *best;
      for (int64_t c = 0; c < features; ++c) {
        grad_queries_[q * features + c] += upstream_[score] * rows_[row * features + c];
        grad_rows_[row * features + c] += upstream_[score] * queries_[q * features + c];
      }
    }
  }

  Random random_;
  const int seed_;
  Problem problem_{};
  std::vector<int64_t> offsets_{0}, mask_, candidates_;
  std::vector<Real> queries_, upstream_;
  std::vector<Stored> rows_;
  std::vector<double> scores_, grad_queries_, grad_rows_;
};

// On ARM these are NEON's conversions. Each value is also tried halfway to the next.
void check_float16() {
  constexpr int kCount = (1 << 16) + 3;  // so that the last few fill no vector
  std::vector<Float16> halves(kCount), narrowed(kCount);
  std::vector<float> floats(kCount);
  for (size_t bits = 0; bits < halves.size(); ++bits) halves[bits].bits = bits;
  convert(halves.data(), halves.size(), floats.data());
  require(holds(floats, halves), "reading float16", 0);
  for (float& value : floats) value = bit_cast<float>(bit_cast<uint32_t>(value) + (1 << 12));
  convert(floats.data(), floats.size(), narrowed.data());
  require(holds(narrowed, floats), "writing float16", 0);
}

int main() {
  constexpr int kSeeds = 48;
  check_float16();
  for (int seed = 0; seed < kSeeds; ++seed) {
    const DType dtype = DType(seed % 4);
    with_type(dtype, [&](auto type) {
      const Case<decltype(type)> problem(dtype, seed);
      for (int isa = 0; isa <= int(best_isa()); ++isa) {
        cap_isa(Isa(isa));
        problem.check(1 + seed % 3);
      }
    });
  }
  std::printf("maxsim: %d random problems are right\n", kSeeds);
}
