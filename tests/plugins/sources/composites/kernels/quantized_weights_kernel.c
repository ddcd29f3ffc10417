#include <ferrule/kernels/quantized_weights_kernel.h>

#include "../composites.h"

/* W[n, k], from inputs 1 to 3. */
static float weight(const FrCall* call, int64_t bits, int64_t block_size, int64_t n, int64_t k) {
  const FrTensor *w = call->inputs[1], *scales = call->inputs[2];
  const FrTensor* zero_points = optional_input(call, 3);
  const uint8_t byte = ((const uint8_t*)data_of(w))[n * w->shape[1] + k * bits / 8];
  const int q = bits == 8 ? byte : k % 2 == 0 ? byte & 15 : byte >> 4;
  const int64_t block = n * scales->shape[1] + k / block_size;
  const int zero_point =
      zero_points != NULL ? ((const uint8_t*)data_of(zero_points))[block] : 1 << (bits - 1);
  return (float)(q - zero_point) * ((const float*)data_of(scales))[block];
}

/* It never quantizes x, which int8_activations only permits. */
FrCode fr_quantized_matmul_kernel(const FrCall* call, FrError* error) {
  (void)error;
  const FrQuantizedMatmulAttrs* attrs = call->attrs;
  const FrTensor* bias = optional_input(call, 4);
  const float* x = data_of(call->inputs[0]);
  float* out = data_of(call->outputs[0]);
  const int64_t depth = call->inputs[0]->shape[1];
  const int64_t columns = call->outputs[0]->shape[1];
  for (int64_t i = 0; i < fr_tensor_count(call->outputs[0]); ++i) {
    const int64_t n = i % columns;
    double sum = bias != NULL ? ((const float*)data_of(bias))[n] : 0;
    for (int64_t k = 0; k < depth; ++k) {
      sum +=
          (double)x[i / columns * depth + k] * weight(call, attrs->bits, attrs->block_size, n, k);
    }
    out[i] = (float)sum;
  }
  return FR_OK;
}

FrCode fr_quantized_gather_kernel(const FrCall* call, FrError* error) {
  const FrQuantizedGatherAttrs* attrs = call->attrs;
  const int64_t* indices = data_of(call->inputs[0]);
  const int64_t rows = call->inputs[1]->shape[0];
  float* out = data_of(call->outputs[0]);
  for (int64_t m = 0; m < call->inputs[0]->shape[0]; ++m) {
    const int64_t n = indices[m] < 0 ? indices[m] + rows : indices[m];
    if (n < 0 || n >= rows) return fr_fail(error, FR_INDEX_OUT_OF_RANGE, "there is no such row");
    for (int64_t k = 0; k < attrs->columns; ++k) {
      out[m * attrs->columns + k] = weight(call, attrs->bits, attrs->block_size, n, k);
    }
  }
  return FR_OK;
}

FR_REGISTER_KERNELS(quantized_weights, registry) {
  ADD_FLOAT32_KERNEL(registry, quantized_matmul);
  ADD_FLOAT32_KERNEL(registry, quantized_gather);
}
