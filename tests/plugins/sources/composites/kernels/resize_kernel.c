#include <ferrule/kernels/resize_kernel.h>

#include "../composites.h"

/* Element `at` of the result, given the part of x that the axes before this one have chosen. */
static double sample(const FrCall* call, const float* x, int32_t axis, int64_t at) {
  const FrResizeAttrs* attrs = call->attrs;
  const FrTensor *input = call->inputs[0], *output = call->outputs[0];
  if (axis == input->rank) return *x;
  const int64_t n = input->shape[axis], m = output->shape[axis];
  const int64_t o = at / elements_after(output, axis) % m, step = elements_after(input, axis);
  if (n == m) return sample(call, x + o * step, axis + 1, at);

  int64_t numerator = (2 * o + 1) * n - m, denominator = 2 * m;
  if (attrs->coordinates == FR_RESIZE_ASYMMETRIC) numerator = o * n, denominator = m;
  if (attrs->coordinates == FR_RESIZE_ALIGN_CORNERS) {
    numerator = o * (n - 1), denominator = m > 1 ? m - 1 : 1;
  }
  if (numerator < 0) numerator = 0;
  const int64_t below = numerator / denominator, rest = numerator % denominator;
  const float* first = x + below * step;
  const float* second = below < n - 1 ? first + step : first;
  if (attrs->mode == FR_RESIZE_LINEAR) {
    const double w = (double)rest / (double)denominator;
    return sample(call, first, axis + 1, at) * (1 - w) + sample(call, second, axis + 1, at) * w;
  }
  const int goes_up = (attrs->mode == FR_RESIZE_CEIL && rest > 0) ||
                      (attrs->mode == FR_RESIZE_ROUND_HALF_DOWN && 2 * rest > denominator) ||
                      (attrs->mode == FR_RESIZE_ROUND_HALF_UP && 2 * rest >= denominator);
  return sample(call, goes_up ? second : first, axis + 1, at);
}

FrCode fr_resize_kernel(const FrCall* call, FrError* error) {
  (void)error;
  float* out = data_of(call->outputs[0]);
  for (int64_t at = 0; at < fr_tensor_count(call->outputs[0]); ++at) {
    out[at] = (float)sample(call, data_of(call->inputs[0]), 0, at);
  }
  return FR_OK;
}

FR_REGISTER_KERNELS(resize, registry) { ADD_FLOAT32_KERNEL(registry, resize); }
