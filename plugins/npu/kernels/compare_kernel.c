#include <ferrule/kernels/compare_kernel.h>

#include "funcs/elementwise.h"

BINARY_ROW(equal_f32, f32, b8, a == b)
BINARY_ROW(equal_i64, i64, b8, a == b)
BINARY_ROW(equal_b8, b8, b8, a == b)
BINARY_ROW(less_f32, f32, b8, a < b)
BINARY_ROW(less_i64, i64, b8, a < b)
BINARY_ROW(less_b8, b8, b8, a < b)

ELEMENTWISE_KERNEL(equal, equal_f32, equal_i64, equal_b8)
ELEMENTWISE_KERNEL(less, less_f32, less_i64, less_b8)

FR_REGISTER_KERNELS(compare, registry) {
  FR_ADD_KERNEL(registry, equal, ALL_DTYPES, FR_ANY_LAYOUT);
  FR_ADD_KERNEL(registry, less, ALL_DTYPES, FR_ANY_LAYOUT);
}
