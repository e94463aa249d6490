// A feasible point of the dual, and the exact steps that improve it.
//
// In the signed weights a = δ·y the dual minimises ½‖u‖² − Σ margin·a, where u = Σ a·g, Σ a = 0,
// and a is in [0, C1] for a positive and (−∞, 0] for a negative. The *basis* is a set of affinely
// independent rows, so at most columns + 1, which all lie exactly on their margins. Its first row
// is the *anchor*, and the differences of the others from it are kept factorised. A step changes
// one row's weight, and the basis's weights follow so that the basis stays on its margins. Like
// the simplex method's, the number of steps grows only slowly with C1 and with uneven scales.
#pragma once

#include <algorithm>
#include <limits>
#include <numeric>
#include <utility>

#include "top_push/budget.h"
#include "top_push/problem.h"
#include "top_push/qr.h"

namespace ordinal_ext::top_push {

template <typename T>
class ActiveSet {
 public:
  // Starts from any finite δ, which it first makes feasible.
  ActiveSet(const Problem<T>& problem, const Vector& delta, Budget& budget)
      : problem_(problem), budget_(budget), weights_(problem.rows), in_basis_(problem.rows) {
    for (size_t i = 0; i < problem.rows; ++i) {
      weights_[i] = std::clamp(problem.positive[i] ? delta[i] : -delta[i], lower(i), upper(i));
      if (weights_[i] > kAtBound * problem.cost(i)) weights_[i] = problem.cost(i);
    }
    balance();
    choose_basis();
    u_ = problem.weighted_sum(this->delta(), anchor());
    settle();
  }

  // Σ a·g, but more accurate where that sum cancels.
  const Vector& u() const { return u_; }
  const std::vector<size_t>& basis() const { return basis_; }
  size_t anchor() const { return basis_.front(); }
  bool in_basis(size_t i) const { return in_basis_[i]; }

  Vector delta() const {
    Vector result = weights_;
    for (double& weight : result) weight = std::abs(weight);
    return result;
  }

  // The θ on which the basis agrees.
  double threshold() const { return dot(problem_.row(anchor()), u_) - problem_.margin(anchor()); }

  // Positive where changing the weight of row i helps. `height` is its score minus the threshold.
  double violation(size_t i, double height) const {
    const double slope = height - problem_.margin(i);
    if (weights_[i] == lower(i)) return -slope;
    return weights_[i] == upper(i) ? slope : std::abs(slope);
  }

  // Moves the weight of a row outside the basis until the row meets its margin, and so joins the
  // basis, or the weight meets a bound. Rows whose weights meet a bound on the way leave the basis.
  void optimise(size_t row) {
    Vector difference = from_anchor(row);
    double shortfall = shortfall_of(row, difference);
    const double sign = shortfall > 0 ? 1 : -1;
    Projection projection = project(std::move(difference));
    while (true) {
      budget_.spend(update_work());
      const double curvature = squared_norm(projection.residual);
      const double to_margin = curvature > 0 ? std::abs(shortfall) / curvature : kInfinity;
      const double to_bound = room(row, sign);
      const Vector rates = basis_rates(projection.coordinates, -sign, sign);
      const auto [step, blocker] = move_basis(rates, std::min(to_margin, to_bound));
      move(row, sign, step);
      add_scaled(u_, sign * step, projection.residual);
      shortfall -= sign * step * curvature;

      if (blocker == kNobody) {
        if (to_margin < to_bound) join(row, std::move(projection));
        return;
      }
      if (basis_.size() == 1) return replace_lone_anchor(row);
      leave(blocker, &projection);
    }
  }

  // Restores what steps take for granted: after a warm start, and to remove their rounding error.
  void settle() {
    return_to_margins();
    balance();
  }

 private:
  static constexpr double kInfinity = std::numeric_limits<double>::infinity();
  static constexpr size_t kNobody = std::numeric_limits<size_t>::max();
  static constexpr double kAtBound = 1 - 1e-6;  // a warm start may have been rounded to float
  static constexpr double kIndependent = 1e-10;

  double lower(size_t i) const { return problem_.positive[i] ? 0 : -kInfinity; }
  double upper(size_t i) const { return problem_.positive[i] ? problem_.cost(i) : 0; }
  Vector from_anchor(size_t i) const { return problem_.difference(i, anchor()); }

  // Of one change to the factorisation, or one solve with it.
  double update_work() const { return 2.0 * (problem_.columns + 16) * (basis_.size() + 8); }

  Projection project(Vector vector) const {
    budget_.spend(update_work());
    return qr_.project(std::move(vector));
  }

  double shortfall_of(size_t i, const Vector& difference) const {
    return problem_.margin(i) - problem_.margin(anchor()) - dot(difference.data(), u_);
  }

  // The step after which a weight that changes at `rate` meets its bound.
  double room(size_t i, double rate) const {
    return rate == 0 ? kInfinity : ((rate > 0 ? upper(i) : lower(i)) - weights_[i]) / rate;
  }

  void move(size_t i, double rate, double step) {
    const double bound = rate > 0 ? upper(i) : lower(i);
    const double moved = std::clamp(weights_[i] + step * rate, lower(i), upper(i));
    weights_[i] = step >= room(i, rate) ? bound : moved;
  }

  // The rates of the basis's weights that add scale · Q · coordinates to u. The anchor keeps the
  // total at 0 while a weight outside the basis changes at `outside_rate`.
  Vector basis_rates(const Vector& coordinates, double scale, double outside_rate) const {
    Vector rates = qr_.solve_r(coordinates);
    for (double& rate : rates) rate *= scale;
    rates.insert(rates.begin(), -std::accumulate(rates.begin(), rates.end(), outside_rate));
    return rates;
  }

  // Takes the longest feasible step up to `step`. Returns it, and the position that cut it short.
  std::pair<double, size_t> move_basis(const Vector& rates, double step) {
    size_t blocker = kNobody;
    for (size_t k = 0; k < basis_.size(); ++k) {
      if (const double limit = room(basis_[k], rates[k]); limit < step) {
        step = limit;
        blocker = k;
      }
    }
    for (size_t k = 0; k < basis_.size(); ++k) move(basis_[k], rates[k], step);
    return {step, blocker};
  }

  // Brings the basis onto its margins by Newton's method.
  void return_to_margins() {
    while (basis_.size() > 1) {
      budget_.spend(2 * update_work());
      Vector shortfalls;
      for (size_t k = 1; k < basis_.size(); ++k) {
        shortfalls.push_back(shortfall_of(basis_[k], from_anchor(basis_[k])));
      }
      const Vector coordinates = qr_.solve_r_transposed(std::move(shortfalls));
      const auto [step, blocker] = move_basis(basis_rates(coordinates, 1, 0), 1);
      qr_.add_q_times(coordinates, step, u_);
      if (blocker == kNobody) return;
      leave(blocker, nullptr);
    }
  }

  // Gives both classes the same total, by scaling the negatives.
  void balance() {
    double positives = 0, negatives = 0;
    for (double weight : weights_) (weight > 0 ? positives : negatives) += std::abs(weight);
    for (double& weight : weights_) {
      if (negatives == 0) weight = 0;
      if (weight < 0) weight = weight / negatives * positives;
    }
  }

  void join(size_t row, Projection projection) {
    qr_.append(std::move(projection));
    basis_.push_back(row);
    in_basis_[row] = true;
  }

  void leave(size_t position, Projection* follower) {
    if (position == 0) {
      qr_.subtract_first_column_and_remove_it(follower);
    } else {
      qr_.remove(position - 1, follower);
    }
    in_basis_[basis_[position]] = false;
    basis_.erase(basis_.begin() + static_cast<std::ptrdiff_t>(position));
  }

  void replace_lone_anchor(size_t row) {
    if (!basis_.empty()) in_basis_[anchor()] = false;
    basis_ = {row};
    in_basis_[row] = true;
  }

  // The heaviest negative, and then as many rows strictly between their bounds as are independent.
  void choose_basis() {
    replace_lone_anchor(problem_.heaviest_negative(delta()));
    for (size_t i = 0; i < problem_.rows && qr_.columns() < problem_.columns; ++i) {
      if (in_basis_[i] || weights_[i] == lower(i) || weights_[i] == upper(i)) continue;
      Projection projection = project(from_anchor(i));
      if (norm(projection.residual) > kIndependent * norm(projection.coordinates)) {
        join(i, std::move(projection));
      }
    }
  }

  Problem<T> problem_;
  Budget& budget_;
  Vector weights_;
  Vector u_;
  std::vector<size_t> basis_;
  std::vector<bool> in_basis_;
  UpdatableQR qr_;  // column k is row basis_[k + 1] minus the anchor
};

}  // namespace ordinal_ext::top_push
