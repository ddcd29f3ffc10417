/* The strides of the scale and the zero point give their granularity, so one loop serves all. */
#include <ferrule/kernels/quantize_kernel.h>

#include "funcs/dtypes.h"
#include "funcs/quantization.h"

enum { OUT, X, SCALE, ZERO_POINT };

static void quantize_row(const Row* row, void* job) {
  const FrDType dtype = ((Job*)job)->views[ZERO_POINT].dtype;
  for (int64_t i = 0; i < row->length; ++i) {
    const f32 y = AT(f32, row, X, i) / AT(f32, row, SCALE, i);
    AT(uint8_t, row, OUT, i) = to_code(dtype, y, load_code(dtype, ADDRESS(row, ZERO_POINT, i)));
  }
}

static void dequantize_row(const Row* row, void* job) {
  const FrDType dtype = ((Job*)job)->views[ZERO_POINT].dtype;
  for (int64_t i = 0; i < row->length; ++i) {
    const int32_t steps =
        load_code(dtype, ADDRESS(row, X, i)) - load_code(dtype, ADDRESS(row, ZERO_POINT, i));
    AT(f32, row, OUT, i) = (f32)steps * AT(f32, row, SCALE, i);
  }
}

FrCode fr_quantize_kernel(const FrCall* call, FrError* error) {
  return npu_launch_rows(call, quantize_row, error);
}

FrCode fr_dequantize_kernel(const FrCall* call, FrError* error) {
  return npu_launch_rows(call, dequantize_row, error);
}

FR_REGISTER_KERNELS(quantize, registry) {
  FR_ADD_KERNEL(registry, quantize, DTYPES(FR_FLOAT32, FR_INT8, FR_UINT8), FR_ANY_LAYOUT);
  FR_ADD_KERNEL(registry, dequantize, DTYPES(FR_FLOAT32, FR_INT8, FR_UINT8), FR_ANY_LAYOUT);
}
