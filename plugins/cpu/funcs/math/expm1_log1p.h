// Real expm1 and log1p. Like the functions of vector_math.h, they vectorise and are within 4 ULP.
#pragma once

#include <cmath>
#include <limits>

#include "funcs/math/vector_math.h"

namespace ferrule::cpu::math {

template <Real T>
T expm1(T x) {
  using namespace detail;
  const auto [biased, fraction] =
      exp_parts(at_least(at_most(x, Format<T>::kExpHighest), -2 * Format<T>::kTanhHighest));
  // Scales by half and then doubles, since the full scale may overflow where the result does not.
  const T half = power_of_two<T>(biased - 1);
  const T result = 2 * ((fraction * half) + (half - T{0.5}));
  return std::abs(x) < std::numeric_limits<T>::epsilon() / 2 ? x : result;
}

template <Real T>
T log1p(T x) {
  // Corrects for the rounding error of 1 + x, using the derivative of log.
  const T sum = 1 + x;
  const T correction = (x - (sum - 1)) / sum;
  return std::copysign(log(sum) + (std::isnan(correction) ? 0 : correction), x);
}

}  // namespace ferrule::cpu::math
