#include <ferrule/kernels/pad_kernel.h>

#include "../composites.h"

/* The position inside an axis that one outside it repeats, or -1 for the constant. */
static int64_t source_of(int64_t position, int64_t length, int64_t mode) {
  while (position < 0 || position >= length) {
    const int64_t edge = position < 0 ? 0 : length - 1;
    if (mode == FR_PAD_CONSTANT) return -1;
    if (mode == FR_PAD_EDGE || length == 1) return edge;
    if (mode == FR_PAD_REFLECT) {
      position = 2 * edge - position;
    } else {
      position += position < 0 ? length : -length;
    }
  }
  return position;
}

FrCode fr_pad_kernel(const FrCall* call, FrError* error) {
  (void)error;
  const FrPadAttrs* attrs = call->attrs;
  const FrTensor *input = call->inputs[0], *output = call->outputs[0];
  const float* x = data_of(input);
  const float value = optional_input(call, 1) ? *(const float*)data_of(call->inputs[1]) : 0;
  float* out = data_of(output);
  for (int64_t at = 0; at < fr_tensor_count(output); ++at) {
    int64_t from = 0;
    for (int32_t axis = 0; axis < input->rank && from >= 0; ++axis) {
      const int64_t position = at / elements_after(output, axis) % output->shape[axis];
      const int64_t length = input->shape[axis];
      const int64_t source = source_of(position - attrs->before[axis], length, attrs->mode);
      from = source < 0 ? -1 : from * length + source;
    }
    out[at] = from < 0 ? value : x[from];
  }
  return FR_OK;
}

FR_REGISTER_KERNELS(pad, registry) { ADD_FLOAT32_KERNEL(registry, pad); }
