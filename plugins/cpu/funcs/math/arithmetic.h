// Scalar arithmetic that several kernels share. Integers wrap, and NaN propagates.
#pragma once

#include <cmath>
#include <concepts>
#include <cstdint>
#include <limits>
#include <type_traits>

#include "funcs/base/dtypes.h"

namespace ferrule::cpu {

// Casts an integer to an unsigned type that is not promoted to int, so that its arithmetic wraps.
// Other types are unchanged.
template <class T>
auto as_unsigned(T x) {
  if constexpr (Integer<T>) {
    return static_cast<std::common_type_t<std::make_unsigned_t<T>, unsigned>>(x);
  } else {
    return x;
  }
}

template <class T>
bool is_nan(T x) {
  if constexpr (Real<T>) return std::isnan(x);
  return false;
}

// `value`, or NaN if `other` is. It subtracts, as a series of selects would compile to branches.
template <class T>
T propagate_nan(T value, T other) {
  if constexpr (Real<T>) return value - (is_nan(other) ? other : T{0});
  return value;
}

template <class T>
bool is_negative(T x) {
  if constexpr (std::is_signed_v<T>) return x < 0;
  return false;
}

template <class T>
T negate(T x) {
  return static_cast<T>(-as_unsigned(x));
}

// Each of these is also a reduction, with `identity` as its starting value.

struct Add {
  template <class T>
  static constexpr T identity() {
    return T{};
  }
  template <class T>
  T operator()(T a, T b) const {
    return static_cast<T>(as_unsigned(a) + as_unsigned(b));
  }
};

struct Multiply {
  template <class T>
  static constexpr T identity() {
    return T{1};
  }
  template <class T>
  T operator()(T a, T b) const {
    if constexpr (Complex<T>) {
      // The textbook formula, as in NumPy. The built-in one calls a library to handle infinities.
      return {(a.real() * b.real()) - (a.imag() * b.imag()),
              (a.real() * b.imag()) + (a.imag() * b.real())};
    } else {
      return static_cast<T>(as_unsigned(a) * as_unsigned(b));
    }
  }
};

struct Maximum {
  template <class T>
  static constexpr T identity() {
    if constexpr (Real<T>) return -std::numeric_limits<T>::infinity();
    return std::numeric_limits<T>::lowest();
  }
  template <class T>
  T operator()(T a, T b) const {
    return propagate_nan(b > a ? b : a, b);
  }
};

struct Minimum {
  template <class T>
  static constexpr T identity() {
    if constexpr (Real<T>) return std::numeric_limits<T>::infinity();
    return std::numeric_limits<T>::max();
  }
  template <class T>
  T operator()(T a, T b) const {
    return propagate_nan(b < a ? b : a, b);
  }
};

// By repeated squaring, for a positive exponent.
template <class T>
T integer_power(T base, uint64_t exponent) {
  for (; exponent % 2 == 0; exponent /= 2) base = Multiply{}(base, base);
  T result = base;
  for (exponent /= 2; exponent != 0; exponent /= 2) {
    base = Multiply{}(base, base);
    if (exponent % 2 == 1) result = Multiply{}(result, base);
  }
  return result;
}

}  // namespace ferrule::cpu
