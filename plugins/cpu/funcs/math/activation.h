// Activation functions, shared by their own kernels and by the epilogues of fused ops.
#pragma once

#include <cmath>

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

}  // namespace ferrule::cpu::math
