// Scalar casts, with no undefined behaviour and no double rounding.
#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <limits>
#include <utility>

#include "funcs/base/dtypes.h"

namespace ferrule::cpu {

// Truncates to a float and sets the last bit if anything was lost. Rounding that to a 16-bit float
// gives the same result as rounding the exact value.
template <class T>
float round_to_odd(T value) {
  if constexpr (std::same_as<T, float> || sizeof(T) <= 2) {
    return static_cast<float>(value);
  } else if constexpr (std::same_as<T, double>) {
    const auto nearest = static_cast<float>(value);
    const uint32_t overshot = std::abs(nearest) > std::abs(value) ? 1 : 0;
    const uint32_t inexact = nearest != value ? 1 : 0;
    return std::bit_cast<float>((std::bit_cast<uint32_t>(nearest) - overshot) | inexact);
  } else {
    const bool negative = std::cmp_less(value, 0);
    const auto bits = static_cast<uint64_t>(value);
    const uint64_t magnitude = negative ? 0 - bits : bits;
    const int excess = std::max(0, static_cast<int>(std::bit_width(magnitude)) - 24);
    const uint64_t last_bit = uint64_t{1} << excess;
    const uint64_t lost = magnitude & (last_bit - 1);
    const auto odd = static_cast<float>((magnitude - lost) | (lost != 0 ? last_bit : 0));
    return negative ? -odd : odd;
  }
}

// Truncates toward zero. A plain cast is undefined out of range; here values below the range give
// the lowest integer, and NaN and values above it give 0.
template <Integer To, Real From>
To truncate_to(From value) {
  constexpr auto kLowest = static_cast<From>(std::numeric_limits<To>::min());
  constexpr From kPastHighest =
      2 * static_cast<From>(To{1} << (std::numeric_limits<To>::digits - 1));
  return static_cast<To>(value < kLowest ? kLowest : (value < kPastHighest ? value : 0));
}

template <class To, class From>
To convert(From value) {
  if constexpr (Half<From>) {
    return convert<To>(value.to_float());
  } else if constexpr (std::same_as<To, bool>) {
    return value != From{};
  } else if constexpr (Half<To>) {
    return To::from_float(round_to_odd(value));
  } else if constexpr (Complex<To> && !Complex<From>) {
    return To(static_cast<To::value_type>(value));
  } else if constexpr (Integer<To> && Real<From>) {
    return truncate_to<To>(value);
  } else {
    return static_cast<To>(value);
  }
}

}  // namespace ferrule::cpu
