// The complex functions that the C++ library lacks, or defines differently from the Array API.
#pragma once

#include <cmath>
#include <complex>
#include <limits>
#include <numbers>
#include <type_traits>

#include "funcs/base/dtypes.h"
#include "funcs/math/arithmetic.h"

namespace ferrule::cpu::math {

using std::log10;
using std::log2;

// The C library's complex tangents and their inverses are off by more than 4 ULP in their own type.
template <class T>
using Wider = std::conditional_t<
    Real<T>, T,
    std::conditional_t<std::same_as<T, Complex64>, Complex128, std::complex<long double>>>;

template <class T>
T tan(T x) {
  return T(std::tan(Wider<T>(x)));
}

template <class T>
T atan(T x) {
  return T(std::atan(Wider<T>(x)));
}

template <class T>
T atanh(T x) {
  return T(std::atanh(Wider<T>(x)));
}

template <Real T>
std::complex<T> expm1(std::complex<T> z) {
  const double x = z.real();
  const double y = z.imag();
  if (x == 0 && y == 0) return {0, z.imag()};
  // Subtracting 1 cancels only near the imaginary axis. Elsewhere, exp handles the special values.
  if (!(std::abs(x) < 1) || !std::isfinite(y))
    return std::complex<T>(std::exp(Complex128(z)) - 1.0);
  const double half_sine = std::sin(y / 2);
  return std::complex<T>(Complex128((std::expm1(x) * std::cos(y)) - (2 * half_sine * half_sine),
                                    std::exp(x) * std::sin(y)));
}

// C gives the zero the sign of sin(2y). The Array API gives it that of y.
template <Real T>
std::complex<T> tanh(std::complex<T> z) {
  if (!std::isinf(z.real()) || !std::isfinite(z.imag()))
    return std::complex<T>(std::tanh(Wider<decltype(z)>(z)));
  return {std::copysign(T{1}, z.real()), std::copysign(T{}, z.imag())};
}

template <Real T>
std::complex<T> log1p(std::complex<T> z) {
  const double x = z.real();
  const double y = z.imag();
  if (std::abs(x) < 0.5 && std::abs(y) < 1) {
    // |1 + z|^2 - 1, without forming 1 + x.
    const double excess = std::fma(x, x, std::fma(y, y, 2 * x));
    return std::complex<T>(Complex128(std::log1p(excess) / 2, std::atan2(y, 1 + x)));
  }
  return std::complex<T>(std::log(Complex128(1 + x, y)));
}

template <Real T>
std::complex<T> log2(std::complex<T> z) {
  return std::log(z) * std::numbers::log2e_v<T>;
}

template <Real T>
std::complex<T> pow(std::complex<T> base, std::complex<T> exponent) {
  constexpr T kNan = std::numeric_limits<T>::quiet_NaN();
  if (exponent == T{0}) return 1;
  if (base == T{0}) return exponent.real() > 0 ? std::complex<T>() : std::complex<T>(kNan, kNan);

  // Small integer powers use repeated multiplication, so that 1j ** 2 is exactly -1.
  const T n = exponent.real();
  if (exponent.imag() == 0 && std::abs(n) < 100 && n == std::trunc(n)) {
    const Complex128 power = integer_power(Complex128(base), static_cast<uint64_t>(std::abs(n)));
    return std::complex<T>(n < 0 ? 1.0 / power : power);
  }
  return std::complex<T>(std::pow(Complex128(base), Complex128(exponent)));
}

}  // namespace ferrule::cpu::math
