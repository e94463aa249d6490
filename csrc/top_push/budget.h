// Counts a solve's work. A limit on work, unlike one on time, ends every run at the same step.
#pragma once

#include <limits>

#include "common/interrupt.h"

namespace ordinal_ext::top_push {

// The unit is one multiply-add of a matrix with a vector, about a third of a nanosecond.
class Budget {
 public:
  static constexpr double kUnlimited = std::numeric_limits<double>::infinity();

  explicit Budget(double work = kUnlimited) : left_(work) {}

  // Throws if the caller has asked to stop.
  void spend(double work) {
    left_ -= work;
    check_interrupt();
  }

  bool exhausted() const { return left_ <= 0; }

 private:
  double left_;
};

}  // namespace ordinal_ext::top_push
