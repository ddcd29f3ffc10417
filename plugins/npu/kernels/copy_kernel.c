#include <ferrule/kernels/copy_kernel.h>

#include "funcs/elementwise.h"

/* Only the size matters. Floats are copied as integers, so that NaN payloads are preserved. */
UNARY_ROW(copy_1, uint8_t, uint8_t, x)
UNARY_ROW(copy_4, uint32_t, uint32_t, x)
UNARY_ROW(copy_8, uint64_t, uint64_t, x)

FrCode fr_copy_kernel(const FrCall* call, FrError* error) {
  const int64_t size = fr_dtype_size(call->inputs[0]->dtype);
  return npu_launch_rows(call, size == 1 ? copy_1 : size == 4 ? copy_4 : copy_8, error);
}

/* The int8 unit takes no views, so its operands are among these: 8-bit values and int32 biases. */
FR_REGISTER_KERNELS(copy, registry) {
  static const FrDType dtypes[] = {FR_FLOAT32, FR_INT64, FR_BOOL, FR_INT8, FR_UINT8, FR_INT32, 0};
  FR_ADD_KERNEL(registry, copy, dtypes, FR_ANY_LAYOUT);
}
