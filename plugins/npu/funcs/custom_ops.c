/* A custom op: its attributes, its shape inference, its kernel, and its registration. */
#include "funcs/custom_ops.h"

#include "funcs/dtypes.h"
#include "funcs/launch.h"

typedef struct DecimateAttrs {
  uint32_t struct_size;
  int64_t factor;
  double gain;
} DecimateAttrs;

static FrCode decimate_shape(const FrCall* call, FrOutputType* const* outputs, FrError* error) {
  const int64_t factor = ((const DecimateAttrs*)call->attrs)->factor;
  FrOutputType* out = outputs[0];
  if (factor < 1) return fr_fail(error, FR_INVALID_ARGUMENT, "factor must be at least 1");
  if (out->rank < 1 || out->shape[out->rank - 1] % factor != 0) {
    return fr_fail(error, FR_INVALID_ARGUMENT, "the last axis must be a multiple of factor");
  }
  out->shape[out->rank - 1] /= factor;
  return FR_OK;
}

/* The op does not declare strided tensors, so both are contiguous. */
static void decimate(Job* job) {
  const DecimateAttrs* attrs = (const DecimateAttrs*)job->attrs;
  const View* out = &job->views[0];
  const f32* x = (const f32*)job->views[1].data;
  int64_t count = 1;
  for (int32_t axis = 0; axis < out->rank; ++axis) count *= out->shape[axis];
  for (int64_t i = 0; i < count; ++i) {
    double total = 0;
    for (int64_t k = 0; k < attrs->factor; ++k) total += *x++;
    ((f32*)out->data)[i] = (f32)(total / (double)attrs->factor * attrs->gain);
  }
}

static FrCode decimate_kernel(const FrCall* call, FrError* error) {
  return npu_launch(call, decimate, NULL, error);
}

static const FrAttribute factor = {
    .struct_size = FR_ATTRIBUTE_SIZE,
    .dtype = FR_INT64,
    .name = "factor",
    .offset = offsetof(DecimateAttrs, factor),
};
static const FrAttribute gain = {
    .struct_size = FR_ATTRIBUTE_SIZE,
    .dtype = FR_FLOAT64,
    .name = "gain",
    .offset = offsetof(DecimateAttrs, gain),
};

static const FrCustomOp decimate_op = {
    .struct_size = FR_CUSTOM_OP_SIZE,
    .name = "ferrule.npu.decimate",
    .doc = "The mean of each `factor` neighbours along the last axis, times `gain`.",
    .input_count = 1,
    .output_count = 1,
    .attrs_size = sizeof(DecimateAttrs),
    .attributes = (const FrAttribute* const[]){&factor, &gain, NULL},
    .default_attrs = &(const DecimateAttrs){.factor = 2, .gain = 1},
    .shape_rule = decimate_shape,
    .dtypes = FLOATS,
    .launch = decimate_kernel,
};

const FrCustomOps npu_custom_ops = {
    .struct_size = FR_CUSTOM_OPS_SIZE,
    .ops = (const FrCustomOp* const[]){&decimate_op, NULL},
};
