// Interval arithmetic, which proves most comparisons so that they need no guard.
#pragma once

#include <limits>
#include <span>

#include "runtime/symbolic/polynomial.h"

namespace ferrule {

// The integers from `low` to `high`, both included.
struct Interval {
  static constexpr int64_t kUnbounded = std::numeric_limits<int64_t>::max();

  int64_t low = -kUnbounded;
  int64_t high = kUnbounded;
};

// An interval that holds every value of the polynomial. `variables` is indexed by id.
Interval bounds_of(const Polynomial& polynomial, std::span<const Interval> variables);

// The same for a quotient that is rounded down, where the divisor is known to be positive.
Interval bounds_of_quotient(const Interval& dividend, const Interval& divisor);

}  // namespace ferrule
