// Sine and cosine of real numbers, in a loop that vectorises. They are within 4 ULP.
#pragma once

#include <bit>
#include <cmath>
#include <cstdint>
#include <numbers>

#include "funcs/base/simd.h"
#include "funcs/math/vector_math.h"

namespace ferrule::cpu::math {

namespace detail {

// (sin(r) / r - 1) / z and (cos(r) - 1) / z, where z = r^2 and |r| <= pi / 4.
inline float sin_polynomial(float z) {
  return polynomial(z, -0.16666664F, 0.008332746F, -0.00019587387F);
}
inline float cos_polynomial(float z) {
  return polynomial(z, -0.5F, 0.04166665F, -0.0013887584F, 2.4463117e-05F);
}
inline double sin_polynomial(double z) {
  return polynomial(z, -0.16666666666666666, 0.008333333333330925, -0.00019841269836722418,
                    2.755731608381636e-06, -2.5051127944014188e-08, 1.5917848524808262e-10);
}
inline double cos_polynomial(double z) {
  return polynomial(z, -0.5, 0.04166666666666664, -0.0013888888888880693, 2.4801587293630193e-05,
                    -2.7557315544387844e-07, 2.087588326175103e-09, -1.1367793938832811e-11);
}

// The limit of Cody-Waite range reduction: up to here, the quadrant count times each short part of
// pi / 2 is exact.
inline constexpr float kMaxReducibleAngle = 0x1p20F;

// sin(x + Quadrant * pi / 2), for |x| <= kMaxReducibleAngle.
template <int Quadrant, Real T>
T reduced_sin(T x) {
  const double shifted = (x * (2 * std::numbers::inv_pi)) + kRounder<double>;
  const double n = shifted - kRounder<double>;
  double wide = x - (n * 0x1.921fb544p0);
  if constexpr (std::same_as<T, float>) {
    wide -= n * 0x1.0b4611a626331p-34;
  } else {
    wide = wide - (n * 0x1.0b4611a4p-34) - (n * 0x1.13198a2cp-65) - (n * 0x1.01b839a25204ap-96);
  }
  const auto r = static_cast<T>(wide);
  const auto quadrant = static_cast<Bits<T>>(bits_of(shifted)) + Quadrant;
  const T sine = r * (1 + (r * r * sin_polynomial(r * r)));
  const T cosine = 1 + (r * r * cos_polynomial(r * r));
  // Selects with bit masks, because SSE2 cannot compare 64-bit integers.
  const Bits<T> odd = 0 - (quadrant & 1);
  const Bits<T> sign = (quadrant >> 1) << ((8 * sizeof(T)) - 1);
  return std::bit_cast<T>(((bits_of(cosine) & odd) | (bits_of(sine) & ~odd)) ^ sign);
}

}  // namespace detail

// Computes sin if Quadrant is 0, and cos if it is 1. `out` may alias `x`.
template <int Quadrant, Real T>
void sin_or_cos(T* out, const T* x, int64_t count) {
  using namespace detail;
  // An angle that is too large is copied to `out`, where it cannot be mistaken for a sine. A second
  // pass hands those to libm.
  const Bits<T> seen = with_simd<T>([=] {
    Bits<T> magnitudes = 0;
    CPU_IVDEP
    for (int64_t i = 0; i < count; ++i) {
      const T sine = reduced_sin<Quadrant>(x[i]);
      out[i] = std::abs(x[i]) > kMaxReducibleAngle ? x[i] : sine;
      magnitudes |= bits_of(out[i]);
    }
    return magnitudes;
  });
  // Only a number of magnitude 2 or more has the highest exponent bit set.
  if ((seen & bits_of(T{2})) == 0) return;
  for (int64_t i = 0; i < count; ++i) {
    if (std::abs(out[i]) > kMaxReducibleAngle)
      out[i] = Quadrant == 0 ? std::sin(out[i]) : std::cos(out[i]);
  }
}

}  // namespace ferrule::cpu::math
