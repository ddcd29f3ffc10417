/* A plugin whose few kernels accept as little as the ABI allows, and fail if given more. */
#include <ferrule/kernels/arithmetic_kernel.h>
#include <ferrule/kernels/creation_kernel.h>
#include <ferrule/kernels/nonzero_kernel.h>

#include "level0.h"

#define ALIGNMENT 16

static const FrRuntime* runtime;

static void* data_of(const FrTensor* tensor) { return memory_of(tensor->buffer) + tensor->offset; }

static int is_plain(const FrTensor* tensor) {
  int64_t step = 1;
  for (int32_t axis = tensor->rank - 1; axis >= 0; step *= tensor->shape[axis--]) {
    if (tensor->shape[axis] > 1 && tensor->strides[axis] != step) return 0;
  }
  return tensor->offset % ALIGNMENT == 0;
}

/* It clears its output before it reads its inputs, so any overlap gives a wrong sum. */
FrCode fr_add_kernel(const FrCall* call, FrError* error) {
  if (!is_plain(call->inputs[0]) || !is_plain(call->inputs[1]) || !is_plain(call->outputs[0])) {
    return fr_fail(error, FR_FAILED, "got a layout that it did not declare");
  }
  const int64_t count = fr_tensor_count(call->outputs[0]);
  FrBuffer scratch = 0;
  const FrCode code = runtime->allocate_scratch(call, count * 4, &scratch, error);
  if (code != FR_OK) return code;
  const float* a = data_of(call->inputs[0]);
  const float* b = data_of(call->inputs[1]);
  float* sums = (float*)memory_of(scratch);
  memset(data_of(call->outputs[0]), 0, (size_t)count * 4);
  for (int64_t i = 0; i < count; ++i) sums[i] = a[i] + b[i];
  memcpy(data_of(call->outputs[0]), sums, (size_t)count * 4);
  return FR_OK;
}

static int32_t unless_thirteen(const FrCall* call) {
  return fr_tensor_count(call->outputs[0]) != 13;
}

/* As if it had been built before FrFillAttrs had `imag`. */
FrCode fr_fill_kernel(const FrCall* call, FrError* error) {
  (void)error;
  float* out = data_of(call->outputs[0]);
  for (int64_t i = 0; i < fr_tensor_count(call->outputs[0]); ++i) {
    out[2 * i] = (float)((const FrFillAttrs*)call->attrs)->real;
    out[2 * i + 1] = 0;
  }
  return FR_OK;
}

FrCode fr_nonzero_kernel(const FrCall* call, FrError* error) {
  const uint8_t* mask = data_of(call->inputs[0]);
  int64_t count = 0;
  for (int64_t i = 0; i < call->inputs[0]->shape[0]; ++i) count += mask[i];
  const FrTensor* out = NULL;
  const FrCode code = runtime->allocate_output(call, 0, &count, &out, error);
  if (code != FR_OK) return code;
  int64_t* next = data_of(out);
  for (int64_t i = 0; i < call->inputs[0]->shape[0]; ++i) {
    if (mask[i]) *next++ = i;
  }
  return FR_OK;
}

FrCode fr_subtract_kernel(const FrCall* call, FrError* error) {
  (void)call;
  return fr_fail(error, FR_FAILED, "overheated \xff");
}

static void register_kernels(FrRegistry* registry) {
  static const FrDType floats[] = {FR_FLOAT32, 0};
  static const FrDType bools[] = {FR_BOOL, 0};
  static const FrDType complexes[] = {FR_COMPLEX64, 0};
  FR_ADD_KERNEL_IF(registry, add, floats, 0, unless_thirteen);
  FR_ADD_KERNEL(registry, subtract, floats, 0);
  FR_ADD_KERNEL(registry, nonzero, bools, 0);
  fr_registry_add(registry, "fill", FR_SIZE_THROUGH(FrFillAttrs, real), complexes, 0,
                  fr_fill_kernel, NULL);
}

FrCode ferrule_plugin_init(const FrRuntime* given, const FrPlugin** plugin, FrError* error) {
  (void)error;
  runtime = given;
  table.register_kernels = register_kernels;
  table.alignment = ALIGNMENT;
  *plugin = &table;
  return FR_OK;
}
