#include <ferrule/kernels/trigonometric_kernel.h>

#include <cmath>
#include <complex>

#include "funcs/complex_math.h"
#include "funcs/elementwise.h"
#include "funcs/vector_math.h"

namespace ferrule::cpu {

CPU_UNARY(sin, Floats, kCostly, std::sin(x));
CPU_UNARY(cos, Floats, kCostly, std::cos(x));
CPU_UNARY(tan, Floats, kCostly, math::tan(x));
CPU_UNARY(asin, Floats, kCostly, std::asin(x));
CPU_UNARY(acos, Floats, kCostly, std::acos(x));
CPU_UNARY(atan, Floats, kCostly, math::atan(x));
CPU_UNARY(sinh, Floats, kCostly, std::sinh(x));
CPU_UNARY(cosh, Floats, kCostly, std::cosh(x));
CPU_UNARY(tanh, Floats, kMedium, math::tanh(x));
CPU_UNARY(asinh, Floats, kCostly, std::asinh(x));
CPU_UNARY(acosh, Floats, kCostly, std::acosh(x));
CPU_UNARY(atanh, Floats, kCostly, math::atanh(x));
CPU_BINARY(atan2, Reals, kCostly, std::atan2(a, b));

FR_REGISTER_KERNELS(trigonometric, registry) {
  register_elementwise(registry, {sin_op, cos_op, tan_op, asin_op, acos_op, atan_op, sinh_op,
                                  cosh_op, tanh_op, asinh_op, acosh_op, atanh_op, atan2_op});
}

}  // namespace ferrule::cpu
