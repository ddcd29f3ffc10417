#include <ferrule/kernels/arithmetic_kernel.h>

#include <cmath>

#include "funcs/loops/elementwise.h"
#include "funcs/math/arithmetic.h"
#include "funcs/math/complex_math.h"

namespace ferrule::cpu {
namespace {

// The hardware traps on dividing by 0, and on dividing the lowest integer by -1.
template <Integer T>
bool may_trap(T divisor) {
  return divisor == 0 || (std::is_signed_v<T> && divisor == static_cast<T>(-1));
}

template <class T>
T divide(T a, T b) {
  if constexpr (Integer<T>) {
    if (may_trap(b)) return Multiply{}(a, b);
  }
  return static_cast<T>(a / b);
}

// The remainder of a division that truncates, which has the sign of a.
template <class T>
T truncated_remainder(T a, T b) {
  if constexpr (Integer<T>) {
    return may_trap(b) ? T{} : static_cast<T>(a % b);
  } else {
    return std::fmod(a, b);
  }
}

// Whether a truncated quotient with this remainder is one above the floor.
template <class T>
bool rounded_up(T remainder, T b) {
  return remainder != 0 && is_negative(remainder) != is_negative(b);
}

template <class T>
T floored_remainder(T a, T b) {
  const T remainder = truncated_remainder(a, b);
  if constexpr (Real<T>) {
    if (remainder == 0) return std::copysign(T{}, b);
  }
  return rounded_up(remainder, b) ? Add{}(remainder, b) : remainder;
}

template <Integer T>
T floor_divide(T a, T b) {
  return static_cast<T>(divide(a, b) - (rounded_up(truncated_remainder(a, b), b) ? 1 : 0));
}

// floor(a / b) is wrong where the quotient rounds up to an integer, as in 1 // 0.1.
template <Real T>
T floor_divide(T a, T b) {
  if (b == 0 || std::isinf(a) || std::isinf(b)) return a / b;
  const T remainder = std::fmod(a, b);
  const T quotient = ((a - remainder) / b) - (rounded_up(remainder, b) ? 1 : 0);
  const T floored = std::floor(quotient);
  return std::copysign(quotient - floored > T{0.5} ? floored + 1 : floored, a / b);
}

template <Integer T>
T power(T a, T b) {
  if (b == 0) return 1;
  // Only 1 and -1 have integer reciprocals, and each is its own.
  const bool is_unit = a == 1 || a == static_cast<T>(-1);
  if (is_negative(b) && !is_unit) return 0;
  return integer_power(a, static_cast<std::make_unsigned_t<T>>(b));
}

template <Real T>
T power(T a, T b) {
  return b == 2 ? a * a : std::pow(a, b);
}

template <Complex T>
T power(T a, T b) {
  return math::pow(a, b);
}

}  // namespace

CPU_BINARY(add, Numbers, kCheap, Add{}(a, b));
CPU_BINARY(subtract, Numbers, kCheap, as_unsigned(a) - as_unsigned(b));
CPU_BINARY(multiply, Numbers, kCheap, Multiply{}(a, b));
CPU_BINARY(divide, Numbers, kCheap, divide(a, b));
CPU_BINARY(pow, Numbers, kCostly, power(a, b));
CPU_BINARY(maximum, Ordered, kCheap, Maximum{}(a, b));
CPU_BINARY(minimum, Ordered, kCheap, Minimum{}(a, b));
CPU_BINARY(floor_divide, RealNumbers, kCostly, floor_divide(a, b));
CPU_BINARY(remainder, RealNumbers, kCostly, floored_remainder(a, b));

FR_REGISTER_KERNELS(arithmetic, registry) {
  register_elementwise(registry, {add_op, subtract_op, multiply_op, divide_op, pow_op, maximum_op,
                                  minimum_op, floor_divide_op, remainder_op});
}

}  // namespace ferrule::cpu
