#include <ferrule/kernels/copy_kernel.h>

#include "funcs/elementwise.h"

/* Floats are copied as integers, so that NaN payloads are preserved. */
UNARY_ROW(copy_f32, uint32_t, uint32_t, x)
UNARY_ROW(copy_i64, i64, i64, x)
UNARY_ROW(copy_b8, b8, b8, x)

ELEMENTWISE_KERNEL(copy, copy_f32, copy_i64, copy_b8)

FR_REGISTER_KERNELS(copy, registry) { FR_ADD_KERNEL(registry, copy, ALL_DTYPES, FR_ANY_LAYOUT); }
