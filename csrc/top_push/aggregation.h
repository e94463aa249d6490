// A small problem that bounds a large one from below, and is refined until the two agree.
//
// It has one row for each *cluster*: the mean of some positives, at the cost of them all, or a
// single negative. Other negatives are left out. A dual point of it is one of the large problem
// too, with the same objective, once a cluster's δ is shared out among its rows. Its primal
// objective is also the same if no cluster has rows on both sides of the margin, and no negative
// above θ is left out. Park and Klabjan (2016) call this "aggregate and iteratively disaggregate".
#pragma once

#include <algorithm>
#include <array>
#include <limits>
#include <memory>
#include <utility>

#include "top_push/active_set.h"

namespace ordinal_ext::top_push {

template <typename T>
class Aggregation {
 public:
  // Goes on from `point`. The rows of its basis and the heaviest negative are a cluster each. The
  // other positives make three: their δ is 0, or C1, or between.
  Aggregation(const Problem<T>& problem, const ActiveSet<T>& point)
      : problem_(problem), origin_(point.anchor()), cluster_of_(problem.rows, kNone) {
    const Vector delta = point.delta();
    const size_t heaviest = problem.heaviest_negative(delta);
    std::array<size_t, 3> by_delta{kNone, kNone, kNone};
    for (size_t i = 0; i < problem.rows; ++i) {
      if (point.in_basis(i) || i == heaviest) {
        cluster_of_[i] = add_cluster(problem.positive[i], 0);
      } else if (problem.positive[i]) {
        size_t& cluster = by_delta[(delta[i] > 0) + (delta[i] == problem.c1)];
        if (cluster == kNone) cluster = add_cluster(true, 0);
        cluster_of_[i] = cluster;
      }
    }
    average();
    Vector totals(clusters_.size());
    for (size_t i = 0; i < problem.rows; ++i) {
      if (cluster_of_[i] != kNone) totals[cluster_of_[i]] += delta[i];
    }
    set_delta(totals);
  }

  // The small problem, which lasts until the next `refine`.
  Problem<double> problem() const {
    return {means_.data(),    positive_.get(), clusters_.size(),
            problem_.columns, problem_.c1,     counts_.data()};
  }

  Vector delta() const {
    Vector totals = counts_;
    for (size_t c = 0; c < totals.size(); ++c) totals[c] *= clusters_[c].delta;
    return totals;
  }

  void set_delta(const Vector& totals) {
    const Problem<double> small = problem();
    for (size_t c = 0; c < totals.size(); ++c) {
      const bool at_bound = small.positive[c] && totals[c] >= small.cost(c);
      clusters_[c].delta = at_bound ? small.c1 : totals[c] / counts_[c];
    }
  }

  // The same point of the large problem.
  Vector delta_of_rows() const {
    Vector delta(problem_.rows);
    for (size_t i = 0; i < problem_.rows; ++i) {
      if (cluster_of_[i] != kNone) delta[i] = clusters_[cluster_of_[i]].delta;
    }
    return delta;
  }

  // Makes the small problem more like the large one near the `u` that gave these scores of all
  // rows, and keeps the point. Returns whether there was anything to do.
  bool refine(const Vector& scores) {
    double theta = -std::numeric_limits<double>::infinity();
    for (size_t i = 0; i < problem_.rows; ++i) {
      if (!problem_.positive[i] && cluster_of_[i] != kNone) theta = std::max(theta, scores[i]);
    }
    const size_t before = clusters_.size();
    split_positives(scores, theta + 1);
    admit_negatives(scores, theta);
    if (clusters_.size() == before) return false;
    average();
    return true;
  }

 private:
  static constexpr size_t kNone = std::numeric_limits<size_t>::max();

  struct Cluster {
    bool positive;
    double delta;  // of each of its rows
  };

  size_t add_cluster(bool positive, double delta) {
    clusters_.push_back({positive, delta});
    return clusters_.size() - 1;
  }

  // The side of a cluster's first row keeps its number.
  void split_positives(const Vector& scores, double margin) {
    std::vector<std::array<size_t, 2>> halves(clusters_.size(), {kNone, kNone});
    for (size_t i = 0; i < problem_.rows; ++i) {
      if (!problem_.positive[i]) continue;
      const size_t whole = cluster_of_[i];
      const bool above = scores[i] > margin;
      size_t& half = halves[whole][above];
      if (half == kNone)
        half = halves[whole][!above] == kNone ? whole : add_cluster(true, clusters_[whole].delta);
      cluster_of_[i] = half;
    }
  }

  // The highest few above θ: enough for a whole new basis.
  void admit_negatives(const Vector& scores, double theta) {
    std::vector<std::pair<double, size_t>> ranked;
    for (size_t i = 0; i < problem_.rows; ++i) {
      if (!problem_.positive[i] && scores[i] > theta) ranked.emplace_back(-scores[i], i);
    }
    const auto end = ranked.begin() + std::min(2 * problem_.columns + 32, ranked.size());
    std::partial_sort(ranked.begin(), end, ranked.end());
    for (auto entry = ranked.begin(); entry != end; ++entry)
      cluster_of_[entry->second] = add_cluster(false, 0);
  }

  // Makes the small problem's rows, counted from the origin.
  void average() {
    const size_t count = clusters_.size(), columns = problem_.columns;
    means_.assign(count * columns, 0);
    counts_.assign(count, 0);
    for (size_t i = 0; i < problem_.rows; ++i) {
      if (cluster_of_[i] == kNone) continue;
      ++counts_[cluster_of_[i]];
      problem_.add_difference(i, origin_, 1, means_.data() + cluster_of_[i] * columns);
    }
    positive_ = std::make_unique<bool[]>(count);
    for (size_t c = 0; c < count; ++c) {
      positive_[c] = clusters_[c].positive;
      for (size_t k = 0; k < columns; ++k) means_[c * columns + k] /= counts_[c];
    }
  }

  const Problem<T>& problem_;
  const size_t origin_;
  std::vector<size_t> cluster_of_;  // for each row; kNone for a negative that is left out
  std::vector<Cluster> clusters_;
  Vector means_, counts_;
  std::unique_ptr<bool[]> positive_;
};

}  // namespace ordinal_ext::top_push
