#include <ferrule/kernels/activation_kernel.h>

#include <cmath>

#include "funcs/arithmetic.h"
#include "funcs/elementwise.h"
#include "funcs/vector_math.h"

namespace ferrule::cpu {
namespace {

// Exponentiating only -|x| cannot overflow, and keeps the small results accurate.
template <Real T>
T sigmoid(T x) {
  const T decay = math::exp_of_negative(-std::abs(x));
  return (x < 0 ? decay : 1) / (1 + decay);
}

}  // namespace

CPU_UNARY(relu, RealNumbers, kCheap, is_negative(x) ? T{} : x);
CPU_UNARY(sigmoid, Reals, kMedium, sigmoid(x));
CPU_UNARY(gelu, Reals, kMedium, math::normal_cdf(x) * x);

FR_REGISTER_KERNELS(activation, registry) {
  register_elementwise(registry, {relu_op, sigmoid_op, gelu_op});
}

}  // namespace ferrule::cpu
