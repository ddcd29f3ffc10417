// Activation functions, shared by their own kernels and by the epilogues of fused ops.
#pragma once

#include <cmath>
#include <numbers>

#include "funcs/math/arithmetic.h"
#include "funcs/math/vector_math.h"

namespace ferrule::cpu::math {

template <class T>
T relu(T x) {
  return is_negative(x) ? T{} : x;
}

// Exponentiating only -|x| cannot overflow, and keeps the small results accurate.
template <Real T>
T sigmoid(T x) {
  const T decay = exp_of_negative(-std::abs(x));
  return (x < 0 ? decay : 1) / (1 + decay);
}

template <Real T>
T gelu(T x) {
  return normal_cdf(x) * x;
}

// (1 + tanh(y)) / 2 is sigmoid(2 y), which does not cancel where y is very negative.
template <Real T>
T gelu_tanh(T x) {
  constexpr double kLinear = 2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  constexpr double kCubic = 0.044715 * kLinear;
  return x * sigmoid(x * (static_cast<T>(kLinear) + (static_cast<T>(kCubic) * x * x)));
}

}  // namespace ferrule::cpu::math
