#include <ferrule/kernels/exponential_kernel.h>

#include <algorithm>
#include <cmath>
#include <numbers>

#include "funcs/loops/elementwise.h"
#include "funcs/math/complex_math.h"
#include "funcs/math/expm1_log1p.h"
#include "funcs/math/vector_math.h"

namespace ferrule::cpu {
namespace {

// In double for floats too, as the two terms may nearly cancel.
double log_add_exp(double a, double b) {
  if (a == b) return a + std::numbers::ln2;  // Equal infinities have no difference.
  return std::max(a, b) + std::log1p(std::exp(-std::abs(a - b)));
}

}  // namespace

CPU_UNARY(exp, Floats, kMedium, math::exp(x));
CPU_UNARY(expm1, Floats, kMedium, math::expm1(x));
CPU_UNARY(log, Floats, kMedium, math::log(x));
CPU_UNARY(log1p, Floats, kMedium, math::log1p(x));
CPU_UNARY(log2, Floats, kCostly, math::log2(x));
CPU_UNARY(log10, Floats, kCostly, math::log10(x));
CPU_UNARY(sqrt, Floats, kMedium, std::sqrt(x));
CPU_UNARY(erf, Reals, kMedium, math::erf(x));
CPU_BINARY(hypot, Reals, kCostly, std::hypot(a, b));
CPU_BINARY(logaddexp, Reals, kCostly, static_cast<T>(log_add_exp(a, b)));

FR_REGISTER_KERNELS(exponential, registry) {
  register_elementwise(registry, {exp_op, expm1_op, log_op, log1p_op, log2_op, log10_op, sqrt_op,
                                  erf_op, hypot_op, logaddexp_op});
}

}  // namespace ferrule::cpu
