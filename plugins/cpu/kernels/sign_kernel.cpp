#include <ferrule/kernels/sign_kernel.h>

#include <cmath>
#include <complex>

#include "funcs/loops/elementwise.h"
#include "funcs/math/arithmetic.h"

namespace ferrule::cpu {
namespace {

template <class T>
auto magnitude(T x) {
  if constexpr (Integer<T>) {
    return is_negative(x) ? negate(x) : x;
  } else {
    return std::abs(x);
  }
}

template <class T>
T sign(T x) {
  const T unit = static_cast<T>(is_negative(x) ? -1 : 1);
  return x == 0 ? T{} : (is_nan(x) ? x : unit);
}

template <Complex T>
T sign(T z) {
  if (z == T{}) return {};
  // Scaling first keeps the magnitude from overflowing, or losing digits as a subnormal.
  const auto largest = Maximum{}(std::abs(z.real()), std::abs(z.imag()));
  if (std::isfinite(largest)) z /= largest;
  return z / std::abs(z);
}

}  // namespace

CPU_UNARY(negative, Numbers, kCheap, negate(x));
CPU_UNARY(abs, Numbers, kCheap, magnitude(x));
CPU_UNARY(sign, Numbers, kCheap, sign(x));
CPU_UNARY(signbit, Reals, kCheap, std::copysign(T{1}, x) < 0);
CPU_BINARY(copysign, Reals, kCheap, std::copysign(a, b));
CPU_UNARY(conj, Complexes, kCheap, std::conj(x));

FR_REGISTER_KERNELS(sign, registry) {
  register_elementwise(registry, {negative_op, abs_op, sign_op, signbit_op, copysign_op, conj_op});
}

}  // namespace ferrule::cpu
