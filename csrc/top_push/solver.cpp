// Each round scores every row, measures the duality gap, and then optimises the few rows that
// violate their margins most, or nearly do. That needs a step for each positive inside its margin,
// so where the classes overlap it runs out of budget, and goes on with clusters of rows.
#include "top_push/solver.h"

#include <algorithm>
#include <iterator>
#include <limits>
#include <numeric>
#include <optional>
#include <type_traits>
#include <utility>

#include "top_push/active_set.h"
#include "top_push/aggregation.h"

namespace ordinal_ext::top_push {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kEpsilon = std::numeric_limits<double>::epsilon();

// Tells when rounding has taken over: many rounds have improved neither objective.
class Progress {
 public:
  void record(double primal, double dual) {
    idle_rounds_ = primal < primal_ || dual > dual_ ? 1 : idle_rounds_ + 1;
    primal_ = std::min(primal_, primal);
    dual_ = std::max(dual_, dual);
  }

  bool stalled() const { return idle_rounds_ >= 30; }

 private:
  double primal_ = kInfinity, dual_ = -kInfinity;
  int idle_rounds_ = 0;
};

double round_work(size_t rows, size_t columns) { return rows * (2.0 * columns + 100); }

template <typename T>
double top_negative(const Problem<T>& problem, const Vector& scores) {
  double theta = -kInfinity;
  for (size_t i = 0; i < problem.rows; ++i) {
    if (!problem.positive[i]) theta = std::max(theta, scores[i]);
  }
  return theta;
}

template <typename T>
double primal_objective(const Problem<T>& problem, const Vector& u, const Vector& scores) {
  const double theta = top_negative(problem, scores);
  double loss = 0;
  for (size_t i = 0; i < problem.rows; ++i) {
    if (problem.positive[i]) loss += problem.count(i) * std::max(theta - scores[i] + 1, 0.0);
  }
  return squared_norm(u) / 2 + problem.c1 * loss;
}

// `origin` is a row near those that have a weight.
template <typename T>
double dual_objective(const Problem<T>& problem, const Vector& delta, size_t origin) {
  const double both_totals = std::accumulate(delta.begin(), delta.end(), 0.0);
  return (both_totals - squared_norm(problem.weighted_sum(delta, origin))) / 2;
}

// Infinite, and never NaN, where the objectives certify nothing.
double relative_gap(double primal, double dual) {
  return dual > 0 && std::isfinite(primal - dual) ? (primal - dual) / dual : kInfinity;
}

// The rounding error of a score. A violation below it means nothing.
template <typename T>
double score_noise(const Problem<T>& problem, const ActiveSet<T>& point) {
  double largest = 1;
  for (size_t i : point.basis()) {
    double size = 0;
    for (size_t k = 0; k < problem.columns; ++k) size += std::abs(problem.row(i)[k] * point.u()[k]);
    largest = std::max(largest, size);
  }
  return 4 * kEpsilon * largest;
}

// The basis, and the rows of each class with the highest violations. Their number makes a round's
// steps cost about as much as its pass over all rows.
template <typename T>
std::vector<size_t> working_set(const Problem<T>& problem, const ActiveSet<T>& point,
                                const Vector& scores) {
  const size_t per_class = 32 + static_cast<size_t>(std::sqrt(problem.rows));
  const double threshold = point.threshold();
  std::vector<size_t> rows = point.basis();
  for (const bool positive : {true, false}) {
    std::vector<std::pair<double, size_t>> ranked;
    for (size_t i = 0; i < problem.rows; ++i) {
      if (problem.positive[i] != positive || point.in_basis(i)) continue;
      const double violation = point.violation(i, scores[i] - threshold);
      if (!std::isnan(violation)) ranked.emplace_back(-violation, i);
    }
    const auto end = ranked.begin() + std::min(per_class, ranked.size());
    std::partial_sort(ranked.begin(), end, ranked.end());
    for (auto entry = ranked.begin(); entry != end; ++entry) rows.push_back(entry->second);
  }
  return rows;
}

// Optimises the worst of `rows`, again and again. Returns whether any needed it.
template <typename T>
bool improve(const Problem<T>& problem, ActiveSet<T>& point, const std::vector<size_t>& rows,
             Budget& budget) {
  constexpr double kEnough = 0.01;  // of the first violation: by then other rows matter more
  double negligible = score_noise(problem, point);
  std::vector<size_t> outside;  // the basis
  for (size_t steps = 0; steps < rows.size(); ++steps) {
    const double threshold = point.threshold();
    outside.clear();
    std::copy_if(rows.begin(), rows.end(), std::back_inserter(outside),
                 [&](size_t i) { return !point.in_basis(i); });
    const Vector scores =
        dots(outside.size(), [&](size_t k) { return problem.row(outside[k]); }, point.u());
    budget.spend(outside.size() * (problem.columns + 24.0));
    double worst = negligible;
    const size_t* chosen = nullptr;
    for (size_t k = 0; k < outside.size(); ++k) {
      const double violation = point.violation(outside[k], scores[k] - threshold);
      if (violation > worst) {
        worst = violation;
        chosen = &outside[k];
      }
    }
    if (!chosen) return steps > 0;
    if (steps == 0) negligible = std::max(negligible, kEnough * worst);
    point.optimise(*chosen);
  }
  return true;
}

// Rounds u to the caller's type, and measures the gap of what is then returned. Rounding leaves
// some positives a hair inside their margins, which a huge C1 magnifies; a longer u clears them.
template <typename T>
Solution certify(const Problem<T>& problem, Vector delta, size_t origin, const Vector& exact_u,
                 double tol) {
  const double dual = dual_objective(problem, delta, origin);
  Solution best{std::move(delta), {}, 0, kInfinity};
  for (const double stretch : {0.0, tol / 4096, tol / 64, tol / 8}) {
    check_interrupt();
    Vector u = exact_u;
    for (double& value : u) value = static_cast<T>(value * (1 + stretch));
    const Vector scores = problem.scores(u);
    const double gap = relative_gap(primal_objective(problem, u, scores), dual);
    if (stretch == 0 || gap < best.gap) {
      best.u = std::move(u);
      best.theta = top_negative(problem, scores);
      best.gap = gap;
    }
    if (best.gap <= tol) break;
  }
  return best;
}

// Empty if the budget runs out first.
template <typename T>
std::optional<Solution> descend(const Problem<T>& problem, ActiveSet<T>& point, double tol,
                                Budget& budget) {
  for (Progress progress; !progress.stalled();) {
    if (budget.exhausted()) return std::nullopt;
    budget.spend(round_work(problem.rows, problem.columns));
    const Vector scores = problem.scores(point.u());
    const double primal = primal_objective(problem, point.u(), scores);
    const double dual = dual_objective(problem, point.delta(), point.anchor());
    if (const double gap = relative_gap(primal, dual); gap <= tol / 2) {  // half is for rounding u
      if (!std::is_same_v<T, double>) break;
      return Solution{point.delta(), point.u(), top_negative(problem, scores), gap};
    }
    progress.record(primal, dual);

    const bool moved = improve(problem, point, working_set(problem, point, scores), budget);
    point.settle();
    if (!moved) break;
  }
  return certify(problem, point.delta(), point.anchor(), point.u(), tol);
}

// Each round solves the aggregated problem, from the last one's solution, and then refines it.
template <typename T>
Solution descend_by_clusters(const Problem<T>& problem, const ActiveSet<T>& start, double tol) {
  Aggregation<T> aggregation(problem, start);
  Budget unlimited;
  Vector u;
  for (Progress progress;;) {
    const Problem<double> small = aggregation.problem();
    ActiveSet<double> point(small, aggregation.delta(), unlimited);
    u = descend(small, point, tol / 2, unlimited)->u;
    aggregation.set_delta(point.delta());

    const Vector scores = problem.scores(u);
    const double primal = primal_objective(problem, u, scores);
    const double dual = dual_objective(small, point.delta(), point.anchor());
    progress.record(primal, dual);
    if (relative_gap(primal, dual) <= tol / 2 || progress.stalled()) break;
    if (!aggregation.refine(scores)) break;
  }
  return certify(problem, aggregation.delta_of_rows(), start.anchor(), u, tol);
}

template <typename T>
Solution solve_from(const Problem<T>& problem, const Vector& start, double tol, Budget budget) {
  ActiveSet<T> point(problem, start, budget);
  if (auto solution = descend(problem, point, tol, budget)) return *std::move(solution);
  return descend_by_clusters(problem, point, tol);
}

}  // namespace

// About what a solve by clusters takes. With few rows for each column, they would save no steps.
double budget_for(size_t rows, size_t columns) {
  if (rows <= 4 * columns) return Budget::kUnlimited;
  return std::max(1e7, 6 * round_work(rows, columns) + 50 * std::pow(columns + 16.0, 3));
}

template <typename T>
Solution solve(const Problem<T>& problem, const Vector& start, double tol, double budget) {
  Solution best = solve_from(problem, start, tol, Budget(budget));
  // A start on quite another scale leaves rounding error on that scale: begin afresh.
  if (best.gap > tol && squared_norm(start) > 0) {
    Solution cold = solve_from(problem, Vector(problem.rows), tol, Budget(budget));
    if (cold.gap < best.gap) return cold;
  }
  return best;
}

template Solution solve(const Problem<float>&, const Vector&, double, double);
template Solution solve(const Problem<double>&, const Vector&, double, double);

}  // namespace ordinal_ext::top_push
