/* A few float32 kernels, which run at once. */
#include <ferrule/kernels/arithmetic_kernel.h>
#include <ferrule/kernels/copy_kernel.h>
#include <ferrule/kernels/exponential_kernel.h>
#include <ferrule/kernels/factorization_kernel.h>
#include <ferrule/kernels/gather_kernel.h>
#include <ferrule/kernels/matmul_kernel.h>
#include <ferrule/kernels/reduce_kernel.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "faulty.h"

static char* start_of(const FrTensor* tensor) {
  return address_of(tensor->buffer) + tensor->offset;
}

float* element(const FrTensor* tensor, int64_t position) {
  float* at = (float*)start_of(tensor);
  for (int32_t axis = tensor->rank; axis-- > 0; position /= tensor->shape[axis]) {
    at += position % tensor->shape[axis] * tensor->strides[axis];
  }
  return at;
}

/* ---- add, which has most of the faults ---- */

static float read_addend(const FrTensor* x, int64_t position) {
  if (seeded("ignores-input-offset")) return *(element(x, position) - x->offset / 4);
  if (seeded("ignores-input-strides")) return ((float*)start_of(x))[position];
  if (seeded("no-negative-strides") && x->rank > 0 && x->strides[0] < 0) return 0;
  const float value = *element(x, position);
  return seeded("flushes-subnormals") && fpclassify(value) == FP_SUBNORMAL ? 0 : value;
}

static float* place_of_sum(const FrTensor* out, int64_t position) {
  if (seeded("ignores-output-offset")) return element(out, position) - out->offset / 4;
  if (seeded("ignores-output-strides")) return (float*)start_of(out) + position;
  return element(out, position);
}

static int64_t count_of_sums(const FrTensor* out) {
  const int64_t count = fr_tensor_count(out);
  if (seeded("16-bit-count")) return (uint16_t)count;
  if (seeded("skips-0-d") && out->rank == 0) return 0;
  return count;
}

static void add_one(const FrCall* call, int64_t position) {
  static float shared;
  float* out = place_of_sum(call->outputs[0], position);
  if (seeded("overwrites-before-reading")) *out = read_addend(call->inputs[0], position);
  float a = read_addend(call->inputs[0], position);
  if (seeded("shared-scratch")) {
    shared = a;
    if (position == 1) sleep_ms(20);
    a = *(volatile float*)&shared;
  }
  *out = a + read_addend(call->inputs[1], position);
}

FrCode fr_add_kernel(const FrCall* call, FrError* error) {
  const FrTensor* out = call->outputs[0];
  const int64_t count = count_of_sums(out);
  if (seeded("crashes") && out->rank == 0) crash();
  if (seeded("hangs") && out->rank == 0) hang();
  if (seeded("exits") && out->rank == 0) _Exit(0);
  if (seeded("refuses") && out->rank > 8) return fr_fail(error, FR_UNSUPPORTED, "too many axes");
  if (seeded("launch-leak")) leak();

  for (int64_t position = 0; position < count; ++position) add_one(call, position);

  if (seeded("wrong-tail") && count > 128 && count % 8 != 0) *element(out, count - 1) += 1;
  if (seeded("writes-past-the-end")) element(out, count - 1)[1] = 0;
  if (seeded("writes-before-the-start")) element(out, 0)[-1] = 0;
  if (seeded("modifies-its-input")) *element(call->inputs[1], 0) = 0;
  return FR_OK;
}

static int32_t supports_add(const FrCall* call) {
  return !seeded("declines") || call->outputs[0]->rank != 1;
}

/* ---- The others ---- */

static FrCode map(const FrCall* call, float (*function)(float, float)) {
  if (seeded("hang-in-every-kernel")) hang();
  for (int64_t i = 0; i < fr_tensor_count(call->outputs[0]); ++i) {
    const float a = *element(call->inputs[0], i);
    *element(call->outputs[0], i) = function(a, *element(call->inputs[call->input_count - 1], i));
  }
  return FR_OK;
}

static float same(float x, float unused) {
  (void)unused;
  return seeded("broken-copy") ? 0 : x;
}

static float larger(float a, float b) {
  if (seeded("loses-nan")) return fmaxf(a, b);
  return a > b || isnan(a) ? a : b;
}

static float difference(float a, float b) { return a - b; }

static float exponential(float x, float unused) {
  (void)unused;
  return seeded("fast-math") ? exp2f(x * 1.442695F) : expf(x);
}

#define MAP_KERNEL(op, function)                                \
  FrCode fr_##op##_kernel(const FrCall* call, FrError* error) { \
    (void)error;                                                \
    return map(call, function);                                 \
  }

MAP_KERNEL(copy, same)
MAP_KERNEL(maximum, larger)
MAP_KERNEL(subtract, difference)
MAP_KERNEL(exp, exponential)

static int32_t is_vector(const FrCall* call) { return call->inputs[0]->rank == 1; }

FrCode fr_sum_kernel(const FrCall* call, FrError* error) {
  (void)error;
  double total = 0;
  for (int64_t i = 0; i < call->inputs[0]->shape[0]; ++i) {
    total += *element(call->inputs[0], i);
    if (seeded("one-running-total")) total = (float)total;
  }
  *element(call->outputs[0], 0) = (float)total;
  return FR_OK;
}

FrCode fr_matmul_kernel(const FrCall* call, FrError* error) {
  (void)error;
  const FrTensor* a = call->inputs[0];
  const int64_t rows = a->shape[a->rank - 2];
  const int64_t depth = a->shape[a->rank - 1];
  const int64_t columns = call->inputs[1]->shape[a->rank - 1];
  const float* left = element(a, 0);
  const float* right = element(call->inputs[1], 0);
  float* out = element(call->outputs[0], 0);
  for (int64_t i = 0; i < fr_tensor_count(call->outputs[0]); ++i) {
    const int64_t row = i / columns;
    float total = seeded("reads-its-output") ? 0 * out[i] : 0;
    for (int64_t k = 0; k < depth; ++k) {
      total += left[row * depth + k] * right[(row / rows * depth + k) * columns + i % columns];
    }
    out[i] = total;
  }
  return FR_OK;
}

FrCode fr_gather_kernel(const FrCall* call, FrError* error) {
  const FrTensor* x = call->inputs[0];
  const int64_t axis = ((const FrGatherAttrs*)call->attrs)->axis;
  const int64_t length = x->shape[axis];
  const int64_t inner = x->strides[axis];
  const int64_t block = call->inputs[1]->shape[axis] * inner;
  for (int64_t i = 0; i < fr_tensor_count(call->outputs[0]); ++i) {
    int64_t index = ((const int64_t*)start_of(call->inputs[1]))[i];
    if (seeded("32-bit-index")) index = (int32_t)index;
    if (seeded("unchecked-index")) index %= length;
    if (index < -length || index >= length) return fr_fail(error, FR_INDEX_OUT_OF_RANGE, "bad");
    index += index < 0 ? length : 0;
    element(call->outputs[0], 0)[i] = *element(x, (i / block * length + index) * inner + i % inner);
  }
  return FR_OK;
}

static int32_t is_one_by_one(const FrCall* call) {
  return call->inputs[0]->shape[call->inputs[0]->rank - 1] == 1;
}

/* It stands for the ops with several outputs. */
FrCode fr_cholesky_kernel(const FrCall* call, FrError* error) {
  (void)error;
  const int64_t count = fr_tensor_count(call->inputs[0]);
  int32_t* info = (int32_t*)start_of(call->outputs[0]);
  memset(info, 0, (size_t)count * (seeded("64-bit-info") ? 8 : 4));
  for (int64_t i = 0; i < count; ++i) {
    const float a = *element(call->inputs[0], i);
    info[i] = isfinite(a) ? a <= 0 : FR_INFO_NOT_FINITE;
    *element(call->outputs[1], i) = seeded("wrong-factor") ? a : sqrtf(a);
  }
  return FR_OK;
}

void register_faulty_kernels(FrRegistry* registry) {
  static const FrDType floats[] = {FR_FLOAT32, 0};
  FR_ADD_KERNEL(registry, copy, floats, FR_ANY_LAYOUT);
  FR_ADD_KERNEL_IF(registry, add, floats, FR_ANY_LAYOUT, supports_add);
  FR_ADD_KERNEL(registry, subtract, floats, 0);
  FR_ADD_KERNEL(registry, maximum, floats, 0);
  FR_ADD_KERNEL(registry, exp, floats, 0);
  FR_ADD_KERNEL_IF(registry, sum, floats, 0, is_vector);
  FR_ADD_KERNEL(registry, matmul, floats, 0);
  FR_ADD_KERNEL(registry, gather, floats, 0);
  FR_ADD_KERNEL_IF(registry, cholesky, floats, 0, is_one_by_one);
  register_faulty_composites(registry);
  register_faulty_quantized_ops(registry);
}
