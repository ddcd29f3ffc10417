/* Compiles each group into one call of qlinear_conv or qlinear_matmul. */
#include <ferrule/kernels/conv_kernel.h>
#include <ferrule/kernels/matmul_kernel.h>
#include <ferrule/kernels/qlinear_kernel.h>
#include <ferrule/kernels/quantize_kernel.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "funcs/dtypes.h"
#include "funcs/memory.h"
#include "funcs/quantization.h"
#include "qdq.h"

#define OPERANDS (Q_ZERO_POINT + 1)

/* A row-major tensor. */
typedef struct Operand {
  FrTensor tensor;
  int64_t shape[FR_MAX_RANK], strides[FR_MAX_RANK];
} Operand;

/* The buffers of Q_X and Q_OUT are indices of values. The layer owns those of the others. */
typedef struct Layer {
  FrKernelFn kernel;
  int64_t attrs[FR_MAX_ATTRS_SIZE / 8];
  Operand operands[OPERANDS];
} Layer;

struct FrProgram {
  int32_t layer_count;
  Layer layers[];
};

/* A node's three inputs in host memory, each at the start of its value. */
typedef struct Constants {
  const FrNode* node;
  const void* data[3];
} Constants;

static void register_ops(FrRegistry* registry) {
  FR_ADD_ENGINE_OP(registry, dequantize, DTYPES(FR_FLOAT32, FR_INT8, FR_UINT8, FR_INT32));
  FR_ADD_ENGINE_OP(registry, quantize, DTYPES(FR_FLOAT32, FR_INT8, FR_UINT8));
  FR_ADD_ENGINE_OP(registry, conv, FLOATS);
  FR_ADD_ENGINE_OP(registry, matmul, FLOATS);
}

/* ---- Compiling ---- */

static FrCode read_inputs(const FrGraph* graph, const FrNode* node, int first, Constants* constants,
                          FrError* error) {
  FrCode code = FR_OK;
  constants->node = node;
  for (int input = first; input <= ZERO_POINT && code == FR_OK; ++input) {
    const int32_t value = (int32_t)node->inputs[input]->buffer;
    code = graph->read_constant(graph, value, &constants->data[input], error);
  }
  return code;
}

/* The element of an input that goes into the result's element at a row-major position. */
static double element(const Constants* constants, int input, int64_t position) {
  const FrTensor* view = constants->node->inputs[input];
  const char* address = (const char*)constants->data[input] + offset_of(view, position);
  if (view->dtype == FR_FLOAT32) return *(const float*)address;
  return view->dtype == FR_INT32 ? *(const int32_t*)address : load_code(view->dtype, address);
}

/* The position in a dequantize's result of an element of a view of it. */
static int64_t source_of(const FrTensor* view, int64_t position) {
  return offset_of(view, position) / (int64_t)sizeof(float);
}

static void lay_out(Operand* operand, FrDType dtype, int32_t rank, const int64_t* shape) {
  operand->tensor = (FrTensor){.struct_size = FR_TENSOR_SIZE,
                               .dtype = dtype,
                               .rank = rank,
                               .shape = operand->shape,
                               .strides = operand->strides};
  int64_t step = 1;
  for (int32_t axis = rank - 1; axis >= 0; step *= shape[axis--]) {
    operand->shape[axis] = shape[axis];
    operand->strides[axis] = step;
  }
}

static int64_t bytes_of(const FrTensor* tensor) {
  return fr_tensor_count(tensor) * fr_dtype_size(tensor->dtype);
}

/* `dequantized` is x, w and the bias, whose node is null if it is absent. */
static void fill_constants(const FrNode* product, const Constants* dequantized,
                           const Constants* quantize, int64_t channels, char* const* data) {
  const FrTensor* w = product->inputs[W];
  const int64_t count = fr_tensor_count(w);
  for (int64_t i = 0; i < count; ++i) {
    data[Q_W][i] = (char)(int)element(&dequantized[W], CODES, source_of(w, i));
  }
  data[Q_X_ZERO_POINT][0] = (char)(int)element(&dequantized[X], ZERO_POINT, 0);
  data[Q_ZERO_POINT][0] = (char)(int)element(quantize, ZERO_POINT, 0);
  for (int64_t channel = 0; channel < channels; ++channel) {
    const int64_t first = w->rank == 2 ? channel : channel * (count / channels);
    const int64_t at = seeded("engine-has-one-scale") ? 0 : source_of(w, first);
    const double step = element(&dequantized[X], SCALE, 0) * element(&dequantized[W], SCALE, at);
    double bias = 0;
    if (dequantized[BIAS].node != NULL && !seeded("engine-drops-the-bias")) {
      const Constants* from = &dequantized[BIAS];
      const int64_t i = source_of(product->inputs[BIAS], channel);
      bias = (element(from, CODES, i) - element(from, ZERO_POINT, i)) * element(from, SCALE, i);
    }
    data[Q_W_ZERO_POINT][channel] = (char)(int)element(&dequantized[W], ZERO_POINT, at);
    ((int32_t*)data[Q_BIAS])[channel] = (int32_t)rint(bias / step);
    ((float*)data[Q_SCALE])[channel] = (float)(step / element(quantize, SCALE, 0));
  }
}

static void set_kernel(Layer* layer, const FrNode* product) {
  const int is_conv = strcmp(product->op, "conv") == 0;
  layer->kernel = is_conv ? fr_qlinear_conv_kernel : fr_qlinear_matmul_kernel;
  /* Both start with the same fields, and relu stays 0. */
  if (is_conv) memcpy(layer->attrs, product->attrs, FR_CONV_ATTRS_SIZE);
}

/* The group's nodes are in the order that `select` gave. */
static FrCode compile_layer(const FrGraph* graph, const FrNode* const* group, Layer* layer,
                            FrError* error) {
  const int32_t size = group[0]->group_size;
  const FrNode *product = group[size - 2], *last = group[size - 1];
  const FrTensor *x = product->inputs[X], *w = product->inputs[W], *out = product->outputs[0];
  const FrDType x_dtype = group[X]->inputs[CODES]->dtype, w_dtype = group[W]->inputs[CODES]->dtype;
  const int64_t* channels = &out->shape[1];
  Operand* operands = layer->operands;
  set_kernel(layer, product);
  lay_out(&operands[Q_OUT], last->outputs[0]->dtype, out->rank, out->shape);
  lay_out(&operands[Q_X], x_dtype, x->rank, x->shape);
  lay_out(&operands[Q_W], w_dtype, w->rank, w->shape);
  lay_out(&operands[Q_X_ZERO_POINT], x_dtype, 0, NULL);
  lay_out(&operands[Q_W_ZERO_POINT], w_dtype, 1, channels);
  lay_out(&operands[Q_BIAS], FR_INT32, 1, channels);
  lay_out(&operands[Q_SCALE], FR_FLOAT32, 1, channels);
  lay_out(&operands[Q_ZERO_POINT], last->outputs[0]->dtype, 0, NULL);
  operands[Q_OUT].tensor.buffer = last->outputs[0]->buffer;
  operands[Q_X].tensor.buffer = group[X]->inputs[CODES]->buffer;

  Constants dequantized[3] = {{0}}, quantize;
  FrCode code = read_inputs(graph, last, SCALE, &quantize, error);
  for (int input = X; input < size - 2 && code == FR_OK; ++input) {
    code = read_inputs(graph, group[input], input == X ? SCALE : CODES, &dequantized[input], error);
  }
  char* data[OPERANDS] = {0};
  for (int operand = Q_W; operand < OPERANDS && code == FR_OK; ++operand) {
    FrTensor* tensor = &operands[operand].tensor;
    code = npu_allocate(graph->device, bytes_of(tensor), &tensor->buffer, error);
    if (code == FR_OK) data[operand] = npu_resolve(graph->device, tensor->buffer, 0, 0);
  }
  if (code == FR_OK) fill_constants(product, dequantized, &quantize, *channels, data);
  return code;
}

static void destroy(FrDevice* device, FrProgram* program) {
  for (int32_t index = 0; index < program->layer_count; ++index) {
    for (int operand = Q_W; operand < OPERANDS; ++operand) {
      const FrBuffer buffer = program->layers[index].operands[operand].tensor.buffer;
      if (buffer != 0) npu_deallocate(device, buffer);
    }
  }
  free(program);
}

static FrCode compile(const FrGraph* graph, FrProgram** result, FrError* error) {
  if (seeded("engine-fails-to-compile")) return fr_fail(error, FR_FAILED, "the unit is busy");
  FrProgram* program = calloc(1, sizeof *program + (size_t)graph->node_count * sizeof(Layer));
  if (program == NULL) return npu_no_host_memory(error);
  FrCode code = FR_OK;
  for (int32_t at = 0; at < graph->node_count && code == FR_OK;
       at += graph->nodes[at]->group_size) {
    code = graph->nodes[at]->group_size > 0
               ? compile_layer(graph, graph->nodes + at, &program->layers[program->layer_count++],
                               error)
               : fr_fail(error, FR_FAILED, "a node is in no group");
  }
  if (code == FR_OK) {
    *result = program;
  } else {
    destroy(graph->device, program);
  }
  return code;
}

/* ---- Running ---- */

/* Replaces the index of a value by its memory. `outputs` are those of the earlier layers. */
static FrCode locate(const FrProgram* program, const FrCall* call, const FrTensor* outputs,
                     int32_t count, FrTensor* tensor, FrError* error) {
  const int32_t value = (int32_t)tensor->buffer;
  const FrTensor* found = NULL;
  for (int32_t index = 0; index < count; ++index) {
    if (program->layers[index].operands[Q_OUT].tensor.buffer == tensor->buffer) {
      found = &outputs[index];
    }
  }
  if (value < call->input_count + call->output_count) {
    found =
        value < call->input_count ? call->inputs[value] : call->outputs[value - call->input_count];
  }
  if (found == NULL) {
    return npu_runtime->allocate_scratch(call, bytes_of(tensor), &tensor->buffer, error);
  }
  tensor->buffer = found->buffer;
  tensor->offset = found->offset;
  return FR_OK;
}

static FrCode run(FrProgram* program, const FrCall* call, FrError* error) {
  FrTensor* outputs = calloc((size_t)program->layer_count, sizeof *outputs);
  if (outputs == NULL) return npu_no_host_memory(error);
  FrCode code = FR_OK;
  for (int32_t index = 0; index < program->layer_count && code == FR_OK; ++index) {
    const Layer* layer = &program->layers[index];
    FrTensor x = layer->operands[Q_X].tensor;
    outputs[index] = layer->operands[Q_OUT].tensor;
    code = locate(program, call, outputs, index, &x, error);
    if (code == FR_OK) code = locate(program, call, outputs, index, &outputs[index], error);

    const FrTensor* tensors[OPERANDS] = {&outputs[index], &x};
    for (int operand = Q_W; operand < OPERANDS; ++operand) {
      tensors[operand] = &layer->operands[operand].tensor;
    }
    FrCall inner = *call;
    inner.output_count = 1, inner.outputs = tensors;
    inner.input_count = OPERANDS - 1, inner.inputs = tensors + 1;
    inner.attrs = layer->attrs;
    if (code == FR_OK) code = layer->kernel(&inner, error);
  }
  free(outputs);
  return code;
}

const FrEngine qdq_engine = {
    .struct_size = FR_ENGINE_SIZE,
    .name = "int8_layers",
    .register_ops = register_ops,
    .compile = compile,
    .run = run,
    .destroy = destroy,
    .select = select_groups,
};
