/* A kernel of each kind, and FrCustomOps. */
#include <ferrule/kernels/arithmetic_kernel.h>
#include <ferrule/kernels/copy_kernel.h>
#include <ferrule/kernels/creation_kernel.h>
#include <ferrule/kernels/gather_kernel.h>
#include <ferrule/kernels/nonzero_kernel.h>
#include <string.h>

#include "frozen.h"

static const FrDType floats[] = {FR_FLOAT32, 0};

View layout_of(const FrTensor* tensor) {
  View view = {.dtype = tensor->dtype, .rank = tensor->rank, .count = fr_tensor_count(tensor)};
  for (int32_t axis = 0; axis < tensor->rank; ++axis) {
    view.shape[axis] = tensor->shape[axis];
    view.strides[axis] = tensor->strides[axis];
  }
  return view;
}

View view_of(const FrTensor* tensor) {
  View view = layout_of(tensor);
  view.data = address_of(tensor->buffer) + tensor->offset;
  return view;
}

void* element(const View* view, int64_t position) {
  int64_t offset = 0;
  for (int32_t axis = view->rank - 1; position > 0; position /= view->shape[axis--]) {
    offset += position % view->shape[axis] * view->strides[axis];
  }
  return view->data + offset * fr_dtype_size(view->dtype);
}

static float* real(const View* view, int64_t position) { return element(view, position); }

/* Queues the command, with the call's tensors. */
static FrCode launch(const FrCall* call, Command command, FrError* error) {
  note("FrKernel.launch");
  command.id = call->id;
  command.out = view_of(call->outputs[0]);
  for (int32_t i = 0; i < call->input_count; ++i) command.in[i] = view_of(call->inputs[i]);
  return enqueue(call->stream, &command, error);
}

static FrCode run_copy(const Command* self) {
  const size_t size = (size_t)fr_dtype_size(self->out.dtype);
  for (int64_t i = 0; i < self->out.count; ++i) {
    memmove(element(&self->out, i), element(&self->in[0], i), size);
  }
  return FR_OK;
}

FrCode fr_copy_kernel(const FrCall* call, FrError* error) {
  return launch(call, (Command){.run = run_copy}, error);
}

FrCode run_add(const Command* self) {
  for (int64_t i = 0; i < self->out.count; ++i) {
    *real(&self->out, i) = *real(&self->in[0], i) + *real(&self->in[1], i);
  }
  return FR_OK;
}

FrCode fr_add_kernel(const FrCall* call, FrError* error) {
  return launch(call, (Command){.run = run_add}, error);
}

static FrCode run_fill(const Command* self) {
  for (int64_t i = 0; i < self->out.count; ++i)
    ((float*)self->out.data)[i] = (float)self->numbers[0];
  return FR_OK;
}

/* It declares no strides, so it may count on the alignment. */
FrCode fr_fill_kernel(const FrCall* call, FrError* error) {
  const FrFillAttrs* attrs = call->attrs;
  if (call->outputs[0]->offset % 16 != 0) return fr_fail(error, FR_FAILED, "out is not aligned");
  return launch(call, (Command){.run = run_fill, .numbers = {attrs->real}}, error);
}

static int32_t is_of_vectors(const FrCall* call) {
  note("FrKernel.supports");
  return call->inputs[0]->rank == 1;
}

static FrCode run_gather(const Command* self) {
  const int64_t length = self->in[0].count;
  for (int64_t i = 0; i < self->out.count; ++i) {
    const int64_t index = *(const int64_t*)element(&self->in[1], i);
    if (index < -length || index >= length) return FR_INDEX_OUT_OF_RANGE;
    *real(&self->out, i) = *real(&self->in[0], (index + length) % length);
  }
  return FR_OK;
}

FrCode fr_gather_kernel(const FrCall* call, FrError* error) {
  return launch(call, (Command){.run = run_gather}, error);
}

FrCode fr_nonzero_kernel(const FrCall* call, FrError* error) {
  if (is_recording(call->stream)) return fr_fail(error, FR_UNSUPPORTED, "it waits for the device");
  finish();
  const View mask = view_of(call->inputs[0]);
  int64_t count = 0;
  for (int64_t i = 0; i < mask.count; ++i) count += mask.data[i];
  const FrTensor* out = NULL;
  note("FrRuntime.allocate_output");
  const FrCode code = ferrule->allocate_output(call, 0, &count, &out, error);
  if (code != FR_OK) return code;
  int64_t* next = (int64_t*)view_of(out).data;
  for (int64_t i = 0; i < mask.count; ++i) {
    if (mask.data[i]) *next++ = i;
  }
  return FR_OK;
}

void register_kernels(FrRegistry* registry) {
  static const FrDType copied[] = {FR_FLOAT32, FR_UINT8, 0};
  static const FrDType bools[] = {FR_BOOL, 0};
  note("FrPlugin.register_kernels");
  note("FrRegistry.add");
  FR_ADD_KERNEL(registry, copy, copied, FR_STRIDED_INPUTS | FR_STRIDED_OUTPUTS);
  FR_ADD_KERNEL(registry, add, floats, FR_ANY_LAYOUT);
  FR_ADD_KERNEL(registry, fill, floats, 0);
  FR_ADD_KERNEL_IF(registry, gather, floats, FR_STRIDED_INPUTS, is_of_vectors);
  FR_ADD_KERNEL(registry, nonzero, bools, 0);
}

/* ---- A custom op ---------------------------------------------------------------------------- */

typedef struct TileAttrs {
  uint32_t struct_size;
  int64_t times;
  double line[2];
} TileAttrs;

static FrCode tile_shape(const FrCall* call, FrOutputType* const* outputs, FrError* error) {
  note("FrCustomOp.shape_rule");
  const int64_t times = ((const TileAttrs*)call->attrs)->times;
  if (outputs[0]->rank != 1 || times < 1 || times > 8) {
    return fr_fail(error, FR_INVALID_ARGUMENT, "takes a vector, and times from 1 to 8");
  }
  outputs[0]->shape[0] *= times;
  return FR_OK;
}

static FrCode run_tile(const Command* self) {
  for (int64_t i = 0; i < self->out.count; ++i) {
    const double x = *real(&self->in[0], i % self->in[0].count);
    *real(&self->out, i) = (float)(self->numbers[0] * x + self->numbers[1]);
  }
  return FR_OK;
}

static FrCode tile(const FrCall* call, FrError* error) {
  note("FrCustomOp.launch");
  const double* line = ((const TileAttrs*)call->attrs)->line;
  return launch(call, (Command){.run = run_tile, .numbers = {line[0], line[1]}}, error);
}

static const FrAttribute times = {.struct_size = FR_ATTRIBUTE_SIZE,
                                  .dtype = FR_INT64,
                                  .name = "times",
                                  .offset = offsetof(TileAttrs, times)};
static const FrAttribute line = {.struct_size = FR_ATTRIBUTE_SIZE,
                                 .dtype = FR_FLOAT64,
                                 .name = "line",
                                 .offset = offsetof(TileAttrs, line),
                                 .length = 2};

static const FrCustomOp tile_op = {
    .struct_size = FR_CUSTOM_OP_SIZE,
    .name = "frozen.tile",
    .doc = "line[0] * x + line[1], so many times over.",
    .input_count = 1,
    .output_count = 1,
    .attrs_size = sizeof(TileAttrs),
    .attributes = (const FrAttribute* const[]){&times, &line, NULL},
    .default_attrs = &(const TileAttrs){.times = 2, .line = {1, 0}},
    .shape_rule = tile_shape,
    .dtypes = floats,
    .launch = tile,
    .flags = FR_STRIDED_INPUTS,
};

const FrCustomOps custom_ops = {.struct_size = FR_CUSTOM_OPS_SIZE,
                                .ops = (const FrCustomOp* const[]){&tile_op, NULL}};
