// Elementary functions whose real versions have no branches or calls, so that loops over them
// vectorise. They are within 4 ULP, with or without fused multiply-add. Other types go to libm.
//
// Each polynomial is a near-minimax fit on the interval named beside it, lowest power first.
#pragma once

#include <bit>
#include <cmath>
#include <complex>
#include <cstdint>
#include <limits>
#include <numbers>

#include "funcs/base/dtypes.h"

namespace ferrule::cpu::math {

namespace detail {

template <Real T, class... Higher>
T polynomial(T x, T lowest, Higher... higher) {
  if constexpr (sizeof...(higher) == 0) {
    return lowest;
  } else {
    return lowest + (x * polynomial(x, higher...));
  }
}

template <Real T>
struct Format;

template <>
struct Format<float> {
  using Bits = uint32_t;
  // ln 2 in two parts. The first is short, so that its product with an exponent is exact.
  static constexpr float kLn2High = 0x1.62e4p-1F;
  static constexpr auto kLn2Low = static_cast<float>(std::numbers::ln2 - double{kLn2High});
  // Beyond these, exp is 0 and infinity, and tanh is 1.
  static constexpr float kExpLowest = -104;
  static constexpr float kExpHighest = 89;
  static constexpr float kTanhHighest = 10;

  // (expm1(r) - r) / r^2, for |r| <= ln(2) / 2.
  static float exp_polynomial(float r) {
    return polynomial(r, 0.49999997F, 0.16666546F, 0.041667435F, 0.008366259F, 0.0013870646F);
  }
  // (2 atanh(s) - 2s) / s^3, for |s| < 0.172.
  static float log_polynomial(float s) {
    return polynomial(s * s, 0.66666776F, 0.39977583F, 0.29870808F);
  }
};

template <>
struct Format<double> {
  using Bits = uint64_t;
  static constexpr double kLn2High = 0x1.62e42feep-1;
  static constexpr double kLn2Low = 0x1.a39ef35793c76p-33;
  static constexpr double kExpLowest = -746;
  static constexpr double kExpHighest = 710;
  static constexpr double kTanhHighest = 20;

  static double exp_polynomial(double r) {
    return polynomial(r, 0.5, 0.1666666666666667, 0.04166666666666667, 0.008333333333326084,
                      0.0013888888888883711, 0.0001984126987500228, 2.480158732567746e-05,
                      2.755725517000089e-06, 2.755727347871858e-07, 2.5105312729622103e-08,
                      2.09147553258932e-09);
  }
  static double log_polynomial(double s) {
    return polynomial(s * s, 0.666666666666667, 0.3999999999989931, 0.2857142862606338,
                      0.22222211120449298, 0.1818289017031397, 0.15331686868638428,
                      0.14616878919029822);
  }
};

template <Real T>
using Bits = Format<T>::Bits;
template <Real T>
inline constexpr int kFractionBits = std::numeric_limits<T>::digits - 1;
template <Real T>
inline constexpr Bits<T> kBias = std::numeric_limits<T>::max_exponent - 1;

// Adding this rounds to an integer, and leaves that integer in the low bits of the mantissa.
template <Real T>
inline constexpr T kRounder = T{1.5} * (Bits<T>{1} << kFractionBits<T>);

template <Real T>
Bits<T> bits_of(T x) {
  return std::bit_cast<Bits<T>>(x);
}

// These two propagate NaN.
template <Real T>
T at_most(T x, T limit) {
  return limit < x ? limit : x;
}
template <Real T>
T at_least(T x, T limit) {
  return limit > x ? limit : x;
}

// 2^(biased - kBias), where that is a normal number.
template <Real T>
T power_of_two(Bits<T> biased) {
  return std::bit_cast<T>(biased << kFractionBits<T>);
}

// exp(x) = 2^(biased - kBias) * (1 + fraction)
template <Real T>
struct ExpParts {
  Bits<T> biased;  // It wraps below zero.
  T fraction;
};

template <Real T>
ExpParts<T> exp_parts(T x) {
  const T shifted = (x * std::numbers::log2e_v<T>)+(kRounder<T> + kBias<T>);
  const T n = shifted - (kRounder<T> + kBias<T>);
  const T r = (x - (n * Format<T>::kLn2High)) - (n * Format<T>::kLn2Low);
  return {bits_of(shifted) - bits_of(kRounder<T>), r + (r * r * Format<T>::exp_polynomial(r))};
}

}  // namespace detail

template <Complex T>
T exp(T x) {
  return std::exp(x);
}

template <Real T>
T exp(T x) {
  using namespace detail;
  const auto [biased, fraction] =
      exp_parts(at_least(at_most(x, Format<T>::kExpHighest), Format<T>::kExpLowest));
  // Scaling in two steps reaches the subnormals and infinity.
  const Bits<T> both = biased + kBias<T>;
  const T first = power_of_two<T>(both / 2);
  return ((fraction * first) + first) * power_of_two<T>(both - (both / 2));
}

// exp(x) for x <= 0 or NaN, which takes fewer steps.
template <Real T>
T exp_of_negative(T x) {
  using namespace detail;
  const auto [biased, fraction] = exp_parts(at_least(x, Format<T>::kExpLowest));
  // An extra factor of 2^64 keeps the scale normal, so a subnormal result is rounded only once.
  const T scale = power_of_two<T>(biased + 64);
  return ((fraction * scale) + scale) * T{0x1p-64};
}

// The same, but 0 from well before the subnormals, whose arithmetic is very slow.
template <Real T>
T exp_flushed(T x) {
  using namespace detail;
  constexpr T kLowest = sizeof(T) == 4 ? -70 : -680;
  const auto [biased, fraction] = exp_parts(x);
  const T scale = power_of_two<T>(biased);
  const T result = (fraction * scale) + scale;
  return x < kLowest ? 0 : result;
}

template <Complex T>
T log(T x) {
  return std::log(x);
}

template <Real T>
T log(T x) {
  using namespace detail;
  using Limits = std::numeric_limits<T>;
  // x = 2^exponent * (1 + f), where 1 + f is from sqrt(1/2) to sqrt(2).
  constexpr Bits<T> kOne = Bits<T>{1} << kFractionBits<T>;
  constexpr auto kLowest = std::bit_cast<Bits<T>>(std::numbers::sqrt2_v<T> / 2);
  const bool subnormal = x < Limits::min();
  const Bits<T> bits = bits_of(subnormal ? x * kOne : x) - kLowest + (kBias<T> * kOne);
  const T exponent = std::bit_cast<T>((bits / kOne) + bits_of(kRounder<T>)) -
                     (kRounder<T> + kBias<T> + (subnormal ? T{kFractionBits<T>} : T{0}));
  const T f = std::bit_cast<T>((bits % kOne) + kLowest) - 1;

  // log(1 + f) = 2 atanh(s), and 2s = f - sf.
  const T s = f / (2 + f);
  const T series = s * s * Format<T>::log_polynomial(s);
  T result = (exponent * Format<T>::kLn2High) +
             (f - ((s * (f - series)) - (exponent * Format<T>::kLn2Low)));

  result = x < Limits::infinity() ? result : x;
  result = x < 0 ? Limits::quiet_NaN() : result;
  return x == 0 ? -Limits::infinity() : result;
}

template <Real T>
T tanh(T x) {
  using namespace detail;
  const auto [biased, fraction] = exp_parts(2 * at_most(std::abs(x), Format<T>::kTanhHighest));
  const T scale = power_of_two<T>(biased);
  const T expm1 = (fraction * scale) + (scale - 1);
  return std::copysign(expm1 / (expm1 + 2), x);
}

inline double erf(double x) { return std::erf(x); }

inline float erf(float x) {
  using namespace detail;
  const float a = at_most(std::abs(x), 4.0F);
  // erf(a) / a - 1, for a <= 1.
  const float near = polynomial(a * a, 0.12837917F, -0.3761263F, 0.11283618F, -0.026855126F,
                                0.005190734F, -0.00080307614F, 7.920368e-05F);
  // log(erfc(a)), for a from 1 to 4.
  const float far = polynomial(a - 1, -1.8496056F, -2.63896F, -0.8432181F, -0.04104715F,
                               0.009046319F, -0.0011569681F);
  const auto [biased, fraction] = exp_parts(far);
  const float erfc = (fraction * power_of_two<float>(biased)) + power_of_two<float>(biased);
  return std::copysign(a < 1 ? a + (a * near) : 1 - erfc, x);
}

// (1 + erf(x / sqrt(2))) / 2, without that formula's cancellation for negative x. Far into that
// tail, the rounding of x * x makes the relative error about x * x / 2 ULP.
inline double normal_cdf(double x) { return std::erfc(-x / std::numbers::sqrt2) / 2; }

inline float normal_cdf(float x) {
  const float t = 4 / (4 + std::abs(x));
  // normal_cdf(-|x|) * exp(x^2 / 2) / t, for |x| <= 15.
  const float ratio =
      detail::polynomial(t, 0.09978865F, 0.098662846F, 0.102731355F, 0.036811672F, 0.19280505F,
                         -0.19301872F, 0.28510606F, -0.14753582F, 0.024648864F);
  const float tail = exp_of_negative(-0.5F * x * x) * (t * ratio);
  return x < 0 ? tail : 1 - tail;
}

}  // namespace ferrule::cpu::math
