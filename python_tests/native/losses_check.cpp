// The two fused losses on seeded random inputs, against plain loops. Usage: losses_check [SEEDS]
#include <algorithm>
#include <cmath>

#include "cnnpor_loss/cpu.h"
#include "pos_at_top_loss/cpu.h"
#include "rank_hinge/cpu.h"
#include "support.h"

using namespace ordinal_ext;
using namespace ordinal_ext::checks;

bool is_near(double actual, double expected, double scale) {
  return std::abs(actual - expected) <= 2e-6 * scale;
}

template <class Stored>
std::vector<Stored> draw_scores(int64_t size, bool tied, Random& random) {
  std::vector<Stored> scores(size);
  for (Stored& score : scores) score = Stored(tied ? random.between(-2, 2) : 8 * random.real());
  return scores;
}

template <class Stored>
void check_cnnpor(DType dtype, int seed) {
  using Real = RealOf<Stored>;
  Random random(seed);
  const int64_t size = seed % 25 == 0 ? 30000 : random.between(0, random.among({4, 70, 1200}));
  const int64_t grades = seed % 25 == 0 ? 7 : random.between(1, random.among({9, 9, 150}));
  const auto logits = draw_scores<Stored>(size * grades, false, random);
  const auto scores = draw_scores<Stored>(size, seed % 3 == 0, random);
  const bool weighs_classes = random.one_in(2), weighs_rows = random.one_in(2);
  const bool has_pairs = random.one_in(2), mean = random.one_in(2);
  std::vector<float> class_weight(grades, 1);
  std::vector<double> sample_weight(size, 1), weights(size);
  std::vector<int32_t> ranks(size), hinge_ranks(size);
  std::vector<uint8_t> paired(size);
  for (float& weight : class_weight) weight = weighs_classes ? random.between(0, 3) : 1;
  double total = 0;
  for (int64_t i = 0; i < size; ++i) {
    ranks[i] = random.one_in(10) ? -100 : random.between(0, grades - 1);
    if (weighs_rows) sample_weight[i] = std::max(random.real(), 0.0);
    paired[i] = has_pairs && random.one_in(2);
    hinge_ranks[i] = sample_weight[i] == 0 || (has_pairs && !paired[i]) ? -100 : ranks[i];
    if (ranks[i] >= 0 && !paired[i])
      total += weights[i] = sample_weight[i] * class_weight[ranks[i]];
  }

  Real loss, hinge_loss;
  std::vector<Real> score_gradient(size), hinge_gradient(size), row_weights(size);
  std::vector<Real> logit_gradient(size * grades);
  const auto hinge_of = [&](const std::vector<int32_t>& own_ranks, Real* own_loss, Real* gradient) {
    const IntArray array{own_ranks.data(), IntType::Int32};
    return rank_hinge::Params{dtype, scores.data(), array, size,  grades,   -100,
                              1,     false,         mean,  false, own_loss, gradient};
  };
  rank_hinge::run_on_cpu(hinge_of(hinge_ranks, &hinge_loss, hinge_gradient.data()),
                         plain_threads(1));
  cnnpor_loss::run_on_cpu({hinge_of(ranks, &loss, score_gradient.data()),
                           {logits.data(), dtype},
                           {weighs_classes ? class_weight.data() : nullptr, DType::Float32},
                           {weighs_rows ? sample_weight.data() : nullptr, DType::Float64},
                           has_pairs ? paired.data() : nullptr,
                           0.5,
                           logit_gradient.data(),
                           row_weights.data()},
                          plain_threads(3));

  double expected = 0.5 * hinge_loss;
  for (int64_t i = 0; i < size; ++i) {
    const Stored* row = &logits[i * grades];
    const double weight = weights[i] / (mean && total > 0 ? total : 1);
    double odds = 0;
    for (int64_t k = 0; k < grades; ++k) odds += std::exp(double(row[k]));
    if (weight > 0) expected += weight * (std::log(odds) - row[ranks[i]]);
    for (int64_t k = 0; k < grades; ++k) {
      const double slope = weight * (std::exp(double(row[k])) / odds - (k == ranks[i]));
      require(is_near(logit_gradient[i * grades + k], slope, weight), "the logits' gradient", seed);
    }
    require(is_near(row_weights[i], weight, weight), "the rows' weights", seed);
    require(score_gradient[i] == hinge_gradient[i] / 2, "the scores' gradient", seed);
  }
  require(is_near(loss, expected, 1 + expected), "CNNPOR's loss", seed);
}

template <class Stored>
void check_pos_at_top(DType dtype, int seed) {
  Random random(seed);
  const int64_t tasks = random.among({1, 1, 2, 10, 127, 128, 1100});
  const int64_t most = seed % 25 == 0 ? 400000 : random.among({20, 3000});
  const int64_t rows = random.between(0, most / tasks + 3);
  const int64_t top_k = std::min(random.among<int64_t>({1, 2, 5, 999}), std::max<int64_t>(rows, 1));
  const auto scores = draw_scores<Stored>(rows * tasks, seed % 3 == 0, random);
  std::vector<int8_t> labels(rows * tasks);
  for (int8_t& label : labels) label = random.among({-100, -1, 0, 1, 1});
  RealOf<Stored> loss;
  std::vector<RealOf<Stored>> gradient(rows * tasks);
  pos_at_top_loss::run_on_cpu({{scores.data(), dtype},
                               {labels.data(), IntType::Int8},
                               {},
                               rows,
                               tasks,
                               -100,
                               0.5,
                               top_k,
                               false,
                               &loss,
                               gradient.data()},
                              plain_threads(3));

  double expected = 0;
  std::vector<double> slopes(rows * tasks);
  for (int64_t task = 0; task < tasks; ++task) {
    std::vector<int64_t> top;
    for (int64_t i = task; i < rows * tasks; i += tasks) {
      if (labels[i] <= 0 && labels[i] != -100) top.push_back(i);
    }
    if (top.empty()) continue;
    std::stable_sort(top.begin(), top.end(), [&](auto a, auto b) { return scores[a] > scores[b]; });
    top.resize(std::min<size_t>(top.size(), top_k));
    double sum = 0, active = 0;
    for (const int64_t i : top) sum += scores[i];
    for (int64_t i = task; i < rows * tasks; i += tasks) {
      const double gap = 0.5 + sum / top.size() - scores[i];
      if (labels[i] <= 0 || gap <= 0) continue;
      expected += gap;
      slopes[i] = -1;
      ++active;
    }
    for (const int64_t i : top) slopes[i] = active / top.size();
  }
  require(holds(gradient, slopes), "the gradient of Pos@Top", seed);
  require(is_near(loss, expected, expected), "the Pos@Top loss", seed);
}

int main(int argc, char** argv) {
  const int seeds = argc > 1 ? std::atoi(argv[1]) : 200;
  for (int seed = 0; seed < seeds; ++seed) {
    cap_isa(Isa(seed / 4 % 3));
    const DType dtype = DType(seed % 4);
    with_type(dtype, [&](auto type) {
      check_cnnpor<decltype(type)>(dtype, seed);
      check_pos_at_top<decltype(type)>(dtype, seed);
    });
  }
  std::printf("losses: %d random problems of each are right\n", seeds);
}
