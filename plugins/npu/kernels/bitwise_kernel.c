#include <ferrule/kernels/bitwise_kernel.h>

#include "funcs/elementwise.h"

BINARY_ROW(and_i64, i64, i64, (a & b))
BINARY_ROW(and_b8, b8, b8, (a & b))
BINARY_ROW(or_i64, i64, i64, a | b)
BINARY_ROW(or_b8, b8, b8, a | b)

ELEMENTWISE_KERNEL(bitwise_and, NULL, and_i64, and_b8)
ELEMENTWISE_KERNEL(bitwise_or, NULL, or_i64, or_b8)

FR_REGISTER_KERNELS(bitwise, registry) {
  FR_ADD_KERNEL(registry, bitwise_and, BITS, FR_ANY_LAYOUT);
  FR_ADD_KERNEL(registry, bitwise_or, BITS, FR_ANY_LAYOUT);
}
