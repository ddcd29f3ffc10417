// Rounding floats to small integers, in a form that vectorises at every SIMD level.
#pragma once

#include <bit>
#include <cmath>
#include <cstdint>
#include <limits>
#include <type_traits>

namespace ferrule::cpu::quantized {

// Clamps to the bounds, which are whole and below 2 ^ 22, and rounds ties to even. NaN gives `low`.
template <class T>
int32_t round_within(T value, T low, T high) {
  value = value > low ? value : low;
  value = value < high ? value : high;
  // In a number this large, the last bit is worth 1.
  constexpr T kShift = T{3} * (int64_t{1} << (std::numeric_limits<T>::digits - 2));
  using Bits = std::conditional_t<sizeof(T) == 4, int32_t, int64_t>;
  return static_cast<int32_t>(std::bit_cast<Bits>(value + kShift) - std::bit_cast<Bits>(kShift));
}

// round(steps) + zero_point, clamped to the range of Q.
template <class Q, class T>
Q quantize_steps(T steps, int32_t zero_point) {
  const auto low = static_cast<T>(std::numeric_limits<Q>::min() - zero_point);
  const auto high = static_cast<T>(std::numeric_limits<Q>::max() - zero_point);
  return static_cast<Q>(round_within(steps, low, high) + zero_point);
}

}  // namespace ferrule::cpu::quantized
