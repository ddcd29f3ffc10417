/* An example kernel. The header says exactly what each of its ops must compute. */
#include <ferrule/kernels/activation_kernel.h>

#include "funcs/launch.h"

static FrCode relu(const Job* job) {
  const float* x = job->in[0].data;
  float* out = job->out.data;
  for (int64_t i = 0; i < job->out.count; ++i) out[i] = x[i] < 0 ? 0 : x[i]; /* NaN stays NaN. */
  return FR_OK;
}

FrCode fr_relu_kernel(const FrCall* call, FrError* error) { return launch(call, relu, error); }

/* "activation" is this file's name. With no flag for strides, tensors arrive contiguous. */
FR_REGISTER_KERNELS(activation, registry) {
  static const FrDType dtypes[] = {FR_FLOAT32, 0};
  FR_ADD_KERNEL(registry, relu, dtypes, FR_IN_PLACE);
}
