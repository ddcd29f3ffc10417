#include <ferrule/kernels/concat_kernel.h>
#include <string.h>

#include "../composites.h"

FrCode fr_concat_kernel(const FrCall* call, FrError* error) {
  (void)error;
  const FrConcatAttrs* attrs = call->attrs;
  const int64_t inner = elements_after(call->outputs[0], attrs->axis);
  const int64_t rows =
      fr_tensor_count(call->outputs[0]) / call->outputs[0]->shape[attrs->axis] / inner;
  float* out = data_of(call->outputs[0]);
  for (int64_t row = 0; row < rows; ++row) {
    for (int32_t index = 0; optional_input(call, index); ++index) {
      const float* part = data_of(call->inputs[index]);
      const int64_t length = call->inputs[index]->shape[attrs->axis] * inner;
      memcpy(out, part + row * length, (size_t)length * sizeof *out);
      out += length;
    }
  }
  return FR_OK;
}

FR_REGISTER_KERNELS(concat, registry) { ADD_FLOAT32_KERNEL(registry, concat); }
