#include "funcs/launch.h"

#include <string.h>

static void describe(const FrTensor* tensor, Operand* operand) {
  operand->data = address_of(tensor->buffer, tensor->offset);
  operand->dtype = tensor->dtype;
  operand->rank = tensor->rank;
  operand->count = fr_tensor_count(tensor);
  for (int32_t axis = 0; axis < tensor->rank; ++axis) {
    operand->shape[axis] = tensor->shape[axis];
    operand->strides[axis] = tensor->strides[axis];
  }
}

static const char* message_for(FrCode code) {
  return code == FR_INDEX_OUT_OF_RANGE ? "an index is outside its axis" : "the kernel failed";
}

FrCode launch(const FrCall* call, DeviceFunction function, FrError* error) {
  if (call->input_count > MAX_INPUTS || call->output_count != 1 || call->outputs[0] == NULL) {
    return fr_fail(error, FR_UNSUPPORTED, "a Job cannot hold the tensors of this op");
  }
  Job job = {0};
  describe(call->outputs[0], &job.out);
  for (int32_t input = 0; input < call->input_count; ++input) {
    if (call->inputs[input] != NULL) describe(call->inputs[input], &job.in[input]);
  }
  memcpy(job.attrs, call->attrs, sizeof job.attrs);

  const FrCode code = function(&job);
  return code == FR_OK ? FR_OK : fr_fail(error, code, message_for(code));
}
