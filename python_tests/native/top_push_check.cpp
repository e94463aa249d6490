// Solves seeded random problems, and checks each answer by weak duality in its own arithmetic.
// It needs no torch, so it runs under sanitizers and emulators. Its argument is how many problems.
#include <algorithm>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <memory>
#include <random>
#include <string>
#include <vector>

#include "top_push/solver.h"

namespace {

using ordinal_ext::top_push::Problem;
using ordinal_ext::top_push::Solution;
using ordinal_ext::top_push::solve;
using ordinal_ext::top_push::Vector;

enum Kind { kPlain, kSmallIntegers, kRepeatedRows, kRepeatedColumns, kBadlyScaled, kKinds };

class Random {
 public:
  explicit Random(unsigned seed) : engine_(seed) {}
  size_t below(size_t limit) { return engine_() % limit; }
  double between(double low, double high) { return low + (high - low) * (engine_() / 0x1p32); }

 private:
  std::mt19937 engine_;
};

template <typename T>
std::vector<T> draw_features(const Problem<T>& shape, Kind kind, Random& random) {
  const double shift = random.between(0, 1.5);
  std::vector<T> features(shape.rows * shape.columns);
  for (size_t k = 0; k < shape.columns; ++k) {
    const double scale = kind == kBadlyScaled ? std::pow(10, random.between(-3, 3)) : 1;
    for (size_t i = 0; i < shape.rows; ++i) {
      double value = scale * (random.between(-1, 1) + shift * shape.positive[i]);
      if (kind == kSmallIntegers) value = std::round(value);
      if (kind == kRepeatedRows && i >= 9) value = features[i % 9 * shape.columns + k];
      if (kind == kRepeatedColumns && k >= 3) value = features[i * shape.columns + k % 3];
      features[i * shape.columns + k] = static_cast<T>(value);
    }
  }
  return features;
}

// What is wrong with the solution, or null.
template <typename T>
const char* fault(const Problem<T>& problem, const Solution& solution, double tol) {
  using Real = long double;
  std::vector<Real> scores(problem.rows), sum(problem.columns);
  Real theta = -INFINITY, balance = 0, dual = 0, primal = 0;
  for (size_t i = 0; i < problem.rows; ++i) {
    const double delta = solution.delta.at(i), weight = problem.positive[i] ? delta : -delta;
    if (!(delta >= 0) || weight > problem.c1) return "delta is out of bounds";
    for (size_t k = 0; k < problem.columns; ++k) {
      scores[i] += Real{problem.row(i)[k]} * solution.u.at(k);
      sum[k] += Real{problem.row(i)[k]} * weight;
    }
    balance += weight;
    if (problem.positive[i]) dual += delta;
    if (!problem.positive[i]) theta = std::max(theta, scores[i]);
  }
  if (std::abs(balance) > 1e-12 * dual) return "the classes' totals differ";
  if (std::abs(theta - solution.theta) > 1e-9) return "theta is not the top negative's score";
  for (size_t i = 0; i < problem.rows; ++i) {
    if (problem.positive[i]) primal += problem.c1 * std::max<Real>(1 + theta - scores[i], 0);
  }
  for (size_t k = 0; k < problem.columns; ++k) {
    primal += Real{solution.u[k]} * solution.u[k] / 2;
    dual -= sum[k] * sum[k] / 2;
  }
  if (!(solution.gap <= tol)) return "the solver gave up";
  return primal - dual <= 1.01 * tol * dual ? nullptr : "the true gap exceeds tol";
}

template <typename T>
bool check(unsigned seed, double tol, double budget) {
  Random random(seed);
  const size_t rows = 2 + random.below(seed % 7 == 0 ? 300 : 40), columns = random.below(20);
  const auto positive = std::make_unique<bool[]>(rows);
  const double share = random.between(0, 1);
  for (size_t i = 2; i < rows; ++i) positive[i] = random.between(0, 1) < share;
  positive[random.below(2)] = true;
  Problem<T> problem{nullptr, positive.get(), rows, columns, std::pow(10, random.between(-3, 3))};

  Vector start(rows);
  for (const std::string name : {"cold", "warm", "arbitrary"}) {
    const std::vector<T> features = draw_features(problem, Kind(seed % kKinds), random);
    problem.features = features.data();
    const Solution solution = solve(problem, start, tol, budget);
    if (const char* message = fault(problem, solution, tol)) {
      std::printf("top_push: seed %u, %zu x %zu, C1 %g, budget %g, %s start: %s (gap %g)\n", seed,
                  rows, columns, problem.c1, budget, name.c_str(), message, solution.gap);
      return false;
    }
    start = solution.delta;
    if (name == "warm") {
      for (double& value : start) value = random.between(-1, 2) * problem.c1;
    }
  }
  return true;
}

}  // namespace

int main(int argc, char** argv) {
  const int problems = argc > 1 ? std::atoi(argv[1]) : 200;
  int failures = 0;
  for (int seed = 0; seed < problems; ++seed) {
    // Clusters take over at once, after a round or so, or never.
    const auto passes = [seed](double budget) {
      return seed % 2 ? check<float>(seed, 1e-3, budget) : check<double>(seed, 1e-6, budget);
    };
    failures += !(passes(0) && passes(2e4) && passes(INFINITY));
  }
  std::printf("top_push: %d of %d problems failed\n", failures, problems);
  return failures > 0;
}
