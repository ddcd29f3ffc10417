#include <ferrule/kernels/cast_kernel.h>

#include "funcs/elementwise.h"

/* C leaves the conversion of NaN, or of a float out of range, undefined. */
UNARY_ROW(f32_to_i64, f32, i64, x >= -0x1p63F && x < 0x1p63F ? (i64)x : INT64_MIN)
UNARY_ROW(f32_to_b8, f32, b8, x != 0)
UNARY_ROW(i64_to_f32, i64, f32, x)
UNARY_ROW(i64_to_b8, i64, b8, x != 0)
UNARY_ROW(b8_to_f32, b8, f32, x)
UNARY_ROW(b8_to_i64, b8, i64, x)

FrCode fr_cast_kernel(const FrCall* call, FrError* error) {
  static const RowFunction rows[3][3] = {
      {NULL, f32_to_i64, f32_to_b8},
      {i64_to_f32, NULL, i64_to_b8},
      {b8_to_f32, b8_to_i64, NULL},
  };
  const int from = dtype_index(call->inputs[0]->dtype);
  const int to = dtype_index(call->outputs[0]->dtype);
  return npu_launch_rows(call, rows[from][to], error);
}

FR_REGISTER_KERNELS(cast, registry) { FR_ADD_KERNEL(registry, cast, ALL_DTYPES, FR_ANY_LAYOUT); }
