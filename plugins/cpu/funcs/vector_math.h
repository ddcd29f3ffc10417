// Elementary functions whose float versions have no branches or calls, so that loops over them
// vectorise. They are within 4 ULP, with or without fused multiply-add. Other types go to libm.
//
// Each polynomial is a minimax fit on the interval named beside it, lowest power first.
#pragma once

#include <bit>
#include <cmath>
#include <complex>
#include <cstdint>
#include <limits>
#include <numbers>

namespace ferrule::cpu::math {

namespace detail {

// ln 2 in two parts. The first is short, so that its product with an exponent is exact.
inline constexpr float kLn2High = 0x1.62e4p-1F;
inline constexpr auto kLn2Low = static_cast<float>(std::numbers::ln2 - double{kLn2High});

inline constexpr float kInfinity = std::numeric_limits<float>::infinity();

template <class... Higher>
float polynomial(float x, float lowest, Higher... higher) {
  if constexpr (sizeof...(higher) == 0) {
    return lowest;
  } else {
    return lowest + (x * polynomial(x, higher...));
  }
}

// These two let NaN through.
inline float at_most(float x, float limit) { return limit < x ? limit : x; }
inline float at_least(float x, float limit) { return limit > x ? limit : x; }

// For an exponent from -126 to 127.
inline float power_of_two(int32_t exponent) {
  return std::bit_cast<float>((static_cast<uint32_t>(exponent) + 127) << 23);
}

// exp(x) = 2^exponent * (1 + fraction)
struct ExpParts {
  int32_t exponent;
  float fraction;
};

inline ExpParts exp_parts(float x) {
  // Adding this rounds to a whole number, and leaves that number in the low bits.
  constexpr float kRounder = 0x1.8p23F;
  const float shifted = (x * std::numbers::log2e_v<float>)+kRounder;
  const float n = shifted - kRounder;
  const float r = (x - (n * kLn2High)) - (n * kLn2Low);
  // (expm1(r) - r) / r^2, for |r| <= ln(2) / 2.
  const float curve =
      polynomial(r, 0.49999997F, 0.16666546F, 0.041667435F, 0.008366259F, 0.0013870646F);
  const uint32_t exponent = std::bit_cast<uint32_t>(shifted) - std::bit_cast<uint32_t>(kRounder);
  return {static_cast<int32_t>(exponent), r + (r * r * curve)};
}

}  // namespace detail

template <class T>
T exp(T x) {
  return std::exp(x);
}

inline float exp(float x) {
  using namespace detail;
  const auto [exponent, fraction] = exp_parts(at_least(at_most(x, 89.0F), -104.0F));
  // Scaling in two steps reaches the subnormals and infinity.
  const int32_t half = exponent >> 1;
  return ((fraction * power_of_two(half)) + power_of_two(half)) * power_of_two(exponent - half);
}

// exp(x) for x <= 0 or NaN, which takes fewer steps.
template <class T>
T exp_of_negative(T x) {
  return std::exp(x);
}

inline float exp_of_negative(float x) {
  using namespace detail;
  const auto [exponent, fraction] = exp_parts(at_least(x, -104.0F));
  // Scaling too high at first keeps the scale normal, and the result is rounded only once.
  const auto scale = std::bit_cast<float>((static_cast<uint32_t>(exponent) + 127 + 64) << 23);
  return ((fraction * scale) + scale) * 0x1p-64F;
}

template <class T>
T log(T x) {
  return std::log(x);
}

inline float log(float x) {
  using namespace detail;
  // x = 2^exponent * (1 + f), where 1 + f is from sqrt(1/2) to sqrt(2).
  constexpr auto kLowest = std::bit_cast<uint32_t>(std::numbers::sqrt2_v<float> / 2);
  const bool subnormal = x < std::numeric_limits<float>::min();
  const uint32_t bits = std::bit_cast<uint32_t>(subnormal ? x * 0x1p23F : x) - kLowest;
  const float exponent =
      static_cast<float>(static_cast<int32_t>(bits) >> 23) - (subnormal ? 23.0F : 0.0F);
  const float f = std::bit_cast<float>((bits & 0x7FFFFF) + kLowest) - 1;

  // log(1 + f) = 2 atanh(s), and 2s = f - sf. The fit is of (2 atanh(s) - 2s) / s^3, for |s| <
  // 0.172.
  const float s = f / (2 + f);
  const float curve = s * s * polynomial(s * s, 0.66666776F, 0.39977583F, 0.29870808F);
  float result = (exponent * kLn2High) + (f - ((s * (f - curve)) - (exponent * kLn2Low)));

  result = x < kInfinity ? result : x;
  result = x < 0 ? std::numeric_limits<float>::quiet_NaN() : result;
  return x == 0 ? -kInfinity : result;
}

template <class T>
T tanh(T x) {
  return std::tanh(x);
}

inline float tanh(float x) {
  using namespace detail;
  const auto [exponent, fraction] = exp_parts(2 * at_most(std::abs(x), 10.0F));
  const float scale = power_of_two(exponent);
  const float expm1 = (fraction * scale) + (scale - 1);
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
  const auto [exponent, fraction] = exp_parts(far);
  const float erfc = (fraction * power_of_two(exponent)) + power_of_two(exponent);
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
