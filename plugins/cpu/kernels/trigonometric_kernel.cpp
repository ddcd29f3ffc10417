#include <ferrule/kernels/trigonometric_kernel.h>

#include <algorithm>
#include <cmath>
#include <complex>

#include "funcs/loops/elementwise.h"
#include "funcs/math/complex_math.h"
#include "funcs/math/sin_cos.h"
#include "funcs/math/vector_math.h"

namespace ferrule::cpu {
namespace {

template <int Quadrant, class T>
void sin_cos_loop(void* out, const void* const* inputs, int64_t count) {
  const auto* x = static_cast<const T*>(inputs[0]);
  if constexpr (Real<T>) {
    math::sin_or_cos<Quadrant>(static_cast<T*>(out), x, count);
  } else {
    std::transform(x, x + count, static_cast<T*>(out),
                   [](T z) { return Quadrant == 0 ? std::sin(z) : std::cos(z); });
  }
}

}  // namespace

CPU_ELEMENTWISE(sin, Floats, kMedium, InnerLoops{sin_cos_loop<0, T>});
CPU_ELEMENTWISE(cos, Floats, kMedium, InnerLoops{sin_cos_loop<1, T>});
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
