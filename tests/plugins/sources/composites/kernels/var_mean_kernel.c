#include <ferrule/kernels/var_mean_kernel.h>
#include <math.h>

#include "../composites.h"

/* The row-major position in x of one term of one result. */
static int64_t position_of(const FrTensor* x, uint64_t axes, int64_t result, int64_t term) {
  int64_t position = 0, step = 1;
  for (int32_t axis = x->rank - 1; axis >= 0; --axis) {
    int64_t* rest = axes >> axis & 1 ? &term : &result;
    position += *rest % x->shape[axis] * step;
    *rest /= x->shape[axis];
    step *= x->shape[axis];
  }
  return position;
}

FrCode fr_var_mean_kernel(const FrCall* call, FrError* error) {
  (void)error;
  const FrVarMeanAttrs* attrs = call->attrs;
  const FrTensor* input = call->inputs[0];
  const int64_t results = fr_tensor_count(call->outputs[0]);
  const int64_t terms = fr_tensor_count(input) / results;
  const float* x = data_of(input);
  float* variances = data_of(call->outputs[0]);
  float* means = data_of(call->outputs[1]);
  for (int64_t result = 0; result < results; ++result) {
    double sum = 0, squares = 0;
    for (int64_t i = 0; i < terms; ++i) sum += x[position_of(input, attrs->axes, result, i)];
    const double mean = sum / (double)terms;
    for (int64_t i = 0; i < terms; ++i) {
      const double deviation = x[position_of(input, attrs->axes, result, i)] - mean;
      squares += deviation * deviation;
    }
    variances[result] = (float)(squares / fmax((double)terms - attrs->correction, 0));
    means[result] = (float)mean;
  }
  return FR_OK;
}

FR_REGISTER_KERNELS(var_mean, registry) { ADD_FLOAT32_KERNEL(registry, var_mean); }
