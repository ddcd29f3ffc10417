#include <ferrule/kernels/activation_kernel.h>
#include <math.h>

#include "../composites.h"

static double silu(double x) { return x / (1 + exp(-x)); }

static double gelu_tanh(double x) {
  return x * (1 + tanh(sqrt(2 / acos(-1)) * (x + 0.044715 * x * x * x))) / 2;
}

static FrCode map(const FrCall* call, double (*function)(double)) {
  const float* x = data_of(call->inputs[0]);
  float* out = data_of(call->outputs[0]);
  for (int64_t i = 0; i < fr_tensor_count(call->outputs[0]); ++i) out[i] = (float)function(x[i]);
  return FR_OK;
}

FrCode fr_silu_kernel(const FrCall* call, FrError* error) {
  (void)error;
  return map(call, silu);
}

FrCode fr_gelu_tanh_kernel(const FrCall* call, FrError* error) {
  (void)error;
  return map(call, gelu_tanh);
}

FR_REGISTER_KERNELS(activation, registry) {
  ADD_FLOAT32_KERNEL(registry, silu);
  ADD_FLOAT32_KERNEL(registry, gelu_tanh);
}
