#include <ferrule/kernels/arithmetic_kernel.h>
#include <math.h>

#include "funcs/elementwise.h"

/* Dividing the lowest int64 by -1 would trap, as would dividing by 0. */
static i64 quotient(i64 a, i64 b) {
  if (b == -1) return (i64)(0 - (u64)a);
  return b == 0 ? 0 : a / b;
}

static i64 power(i64 base, i64 exponent) {
  if (exponent < 0 && base != 1 && base != -1) return 0;
  u64 result = 1;
  u64 square = (u64)base;
  for (u64 bits = (u64)exponent; bits != 0; bits >>= 1, square *= square) {
    if (bits & 1) result *= square;
  }
  return (i64)result;
}

BINARY_ROW(add_f32, f32, f32, a + b)
BINARY_ROW(add_i64, u64, u64, a + b)
BINARY_ROW(subtract_f32, f32, f32, a - b)
BINARY_ROW(subtract_i64, u64, u64, a - b)
BINARY_ROW(multiply_f32, f32, f32, (a * b))
BINARY_ROW(multiply_i64, u64, u64, (a * b))
BINARY_ROW(divide_f32, f32, f32, a / b)
BINARY_ROW(divide_i64, i64, i64, quotient(a, b))
BINARY_ROW(pow_f32, f32, f32, powf(a, b))
BINARY_ROW(pow_i64, i64, i64, power(a, b))
BINARY_ROW(maximum_f32, f32, f32, a > b || isnan(a) ? a : b)
BINARY_ROW(maximum_i64, i64, i64, a > b ? a : b)
BINARY_ROW(maximum_b8, b8, b8, a | b)

ELEMENTWISE_KERNEL(add, add_f32, add_i64, NULL)
ELEMENTWISE_KERNEL(subtract, subtract_f32, subtract_i64, NULL)
ELEMENTWISE_KERNEL(multiply, multiply_f32, multiply_i64, NULL)
ELEMENTWISE_KERNEL(divide, divide_f32, divide_i64, NULL)
ELEMENTWISE_KERNEL(pow, pow_f32, pow_i64, NULL)
ELEMENTWISE_KERNEL(maximum, maximum_f32, maximum_i64, maximum_b8)

FR_REGISTER_KERNELS(arithmetic, registry) {
  FR_ADD_KERNEL(registry, add, NUMBERS, FR_ANY_LAYOUT);
  FR_ADD_KERNEL(registry, subtract, NUMBERS, FR_ANY_LAYOUT);
  FR_ADD_KERNEL(registry, multiply, NUMBERS, FR_ANY_LAYOUT);
  FR_ADD_KERNEL(registry, divide, NUMBERS, FR_ANY_LAYOUT);
  FR_ADD_KERNEL(registry, pow, NUMBERS, FR_ANY_LAYOUT);
  FR_ADD_KERNEL(registry, maximum, ALL_DTYPES, FR_ANY_LAYOUT);
}
