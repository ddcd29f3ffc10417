#include <ferrule/kernels/norm_kernel.h>
#include <math.h>

#include "../composites.h"

FrCode fr_rms_norm_kernel(const FrCall* call, FrError* error) {
  (void)error;
  const FrRmsNormAttrs* attrs = call->attrs;
  const int64_t length = call->inputs[0]->shape[call->inputs[0]->rank - 1];
  const float* x = data_of(call->inputs[0]);
  const float* weight = optional_input(call, 1) ? data_of(call->inputs[1]) : NULL;
  float* out = data_of(call->outputs[0]);
  for (int64_t row = 0; row < fr_tensor_count(call->inputs[0]); row += length) {
    double squares = 0;
    for (int64_t i = 0; i < length; ++i) squares += (double)x[row + i] * x[row + i];
    const double rms = sqrt(squares / (double)length + attrs->eps);
    for (int64_t i = 0; i < length; ++i) {
      out[row + i] = (float)(x[row + i] / rms * (weight ? weight[i] : 1));
    }
  }
  return FR_OK;
}

FR_REGISTER_KERNELS(rms_norm, registry) { ADD_FLOAT32_KERNEL(registry, rms_norm); }
