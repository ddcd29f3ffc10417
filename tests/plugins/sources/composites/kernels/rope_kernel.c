#include <ferrule/kernels/rope_kernel.h>

#include "../composites.h"

FrCode fr_rope_kernel(const FrCall* call, FrError* error) {
  (void)error;
  const FrRopeAttrs* attrs = call->attrs;
  const int32_t last = call->inputs[0]->rank - 1;
  const int64_t size = call->inputs[0]->shape[last];
  const int64_t pairs = call->inputs[1]->shape[last];
  for (int64_t row = 0; row < fr_tensor_count(call->inputs[0]) / size; ++row) {
    const float* x = (float*)data_of(call->inputs[0]) + row * size;
    const float* cosines = (float*)data_of(call->inputs[1]) + row * pairs;
    const float* sines = (float*)data_of(call->inputs[2]) + row * pairs;
    float* out = (float*)data_of(call->outputs[0]) + row * size;
    for (int64_t i = 0; i < pairs; ++i) {
      const int64_t a = attrs->interleaved ? 2 * i : i;
      const int64_t b = attrs->interleaved ? 2 * i + 1 : pairs + i;
      out[a] = x[a] * cosines[i] - x[b] * sines[i];
      out[b] = x[b] * cosines[i] + x[a] * sines[i];
    }
    for (int64_t i = 2 * pairs; i < size; ++i) out[i] = x[i];
  }
  return FR_OK;
}

FR_REGISTER_KERNELS(rope, registry) { ADD_FLOAT32_KERNEL(registry, rope); }
