#include <ferrule/kernels/bitwise_kernel.h>

#include <type_traits>

#include "funcs/loops/elementwise.h"
#include "funcs/math/arithmetic.h"

namespace ferrule::cpu {
namespace {

using Bits = Union<Integers, Bools>;

template <class T>
T invert(T x) {
  if constexpr (Integer<T>) {
    return static_cast<T>(~x);
  } else {
    return !x;
  }
}

// A negative count is a large one once it is unsigned.
template <Integer T>
bool shifts_everything_out(T count) {
  return static_cast<std::make_unsigned_t<T>>(count) >= 8 * sizeof(T);
}

template <Integer T>
T shift_left(T a, T b) {
  return static_cast<T>(shifts_everything_out(b) ? 0 : as_unsigned(a) << b);
}

template <Integer T>
T shift_right(T a, T b) {
  const T sign_fill = is_negative(a) ? invert(T{}) : T{};
  return shifts_everything_out(b) ? sign_fill : static_cast<T>(a >> b);
}

}  // namespace

CPU_BINARY(bitwise_and, Bits, kCheap, (a & b));
CPU_BINARY(bitwise_or, Bits, kCheap, (a | b));
CPU_BINARY(bitwise_xor, Bits, kCheap, (a ^ b));
CPU_UNARY(bitwise_invert, Bits, kCheap, invert(x));
CPU_BINARY(bitwise_left_shift, Integers, kCheap, shift_left(a, b));
CPU_BINARY(bitwise_right_shift, Integers, kCheap, shift_right(a, b));

FR_REGISTER_KERNELS(bitwise, registry) {
  register_elementwise(registry, {bitwise_and_op, bitwise_or_op, bitwise_xor_op, bitwise_invert_op,
                                  bitwise_left_shift_op, bitwise_right_shift_op});
}

}  // namespace ferrule::cpu
