#include <ferrule/kernels/norm_kernel.h>
#include <math.h>

#include "../composites.h"

FrCode fr_group_norm_kernel(const FrCall* call, FrError* error) {
  (void)error;
  const FrGroupNormAttrs* attrs = call->attrs;
  const int64_t count = fr_tensor_count(call->inputs[0]);
  const int64_t channels = call->inputs[0]->shape[1];
  const int64_t area = count / call->inputs[0]->shape[0] / channels;
  const int64_t length = channels / attrs->groups * area;
  const float* x = data_of(call->inputs[0]);
  const float* weight = optional_input(call, 1) ? data_of(call->inputs[1]) : NULL;
  const float* bias = optional_input(call, 2) ? data_of(call->inputs[2]) : NULL;
  float* out = data_of(call->outputs[0]);
  for (int64_t first = 0; first < count; first += length) {
    double sum = 0, squares = 0;
    for (int64_t i = first; i < first + length; ++i) sum += x[i];
    const double mean = sum / (double)length;
    for (int64_t i = first; i < first + length; ++i) squares += (x[i] - mean) * (x[i] - mean);
    const double deviation = sqrt(squares / (double)length + attrs->eps);
    for (int64_t i = first; i < first + length; ++i) {
      const int64_t c = i / area % channels;
      out[i] = (float)((x[i] - mean) / deviation * (weight ? weight[c] : 1) + (bias ? bias[c] : 0));
    }
  }
  return FR_OK;
}

FR_REGISTER_KERNELS(group_norm, registry) { ADD_FLOAT32_KERNEL(registry, group_norm); }
