// A product accumulator that overflows or underflows only if the final result does.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <type_traits>

#include "funcs/math/arithmetic.h"

namespace ferrule::cpu {

// The value is `scaled * 2**exponent`. Rescaling is exact, and happens only when the product nears
// overflow or underflow.
template <class T>
class RunningProduct {
 public:
  using Wide = std::conditional_t<Complex<T>, Complex128, double>;

  explicit RunningProduct(T first) : scaled_(first) {}

  void multiply(Wide factor) {
    const Wide product = Multiply{}(scaled_, factor);
    const double size = magnitude(product);
    const bool is_safe = size > 0x1p-500 && size < 0x1p500;
    scaled_ = is_safe ? product : Multiply{}(normalized(scaled_), normalized(factor));
  }

  // Multiplies by `scaled * 2**exponent`.
  void multiply(Wide scaled, int64_t exponent) {
    multiply(scaled);
    exponent_ += exponent;
  }

  void multiply(const RunningProduct& other) { multiply(other.scaled_, other.exponent_); }

  [[nodiscard]] T value() const { return static_cast<T>(shifted(scaled_, exponent_)); }

 private:
  static double magnitude(Wide x) {
    return std::max(std::abs(std::real(x)), std::abs(std::imag(x)));
  }

  static Wide shifted(Wide x, int64_t bits) {
    const int limited = static_cast<int>(std::clamp<int64_t>(bits, -4096, 4096));
    if constexpr (Complex<T>) {
      return {std::ldexp(x.real(), limited), std::ldexp(x.imag(), limited)};
    } else {
      return std::ldexp(x, limited);
    }
  }

  // Moves x's exponent into ours.
  Wide normalized(Wide x) {
    const double size = magnitude(x);
    if (size == 0 || !std::isfinite(size)) return x;
    exponent_ += std::ilogb(size);
    return shifted(x, -std::ilogb(size));
  }

  Wide scaled_;
  int64_t exponent_ = 0;
};

}  // namespace ferrule::cpu
