/* An engine for sequences of linear layers: a matmul with a bias, a residual and an activation.
 *
 * Compiling packs each layer's weights into panels, the layout that the matrix unit reads fastest,
 * and assigns workspace to the intermediate values. Running queues one job for each layer. */
#include "funcs/engine.h"

#include <ferrule/kernels/fused_kernel.h>
#include <math.h>
#include <stdlib.h>

#include "funcs/dtypes.h"
#include "funcs/launch.h"
#include "funcs/memory.h"

#define PANEL 32 /* Columns. The weights are packed as (panels, K, PANEL). */

enum { A, WEIGHTS, BIAS, RESIDUAL, OUT, OPERANDS };

/* A 1-D or 2-D tensor of the graph, copied so that it outlives the FrGraph. */
typedef struct Operand {
  int32_t value; /* -1 if it is absent. */
  int64_t offset, shape[2], strides[2];
} Operand;

typedef struct Layer {
  Operand operands[OPERANDS];
  FrBuffer panels;
  int64_t activation;
} Layer;

struct FrProgram {
  int32_t layer_count;
  Layer* layers;
  int64_t* scratch_offsets; /* Indexed by value. Only intermediate values have one. */
  int64_t scratch_size;
};

/* ---- Claiming nodes ---- */

static void register_ops(FrRegistry* registry) { FR_ADD_ENGINE_OP(registry, fused_matmul, FLOATS); }

static int32_t claims(const FrGraph* graph) {
  const FrNode* node = graph->nodes[0];
  const int64_t activation = ((const FrFusedMatmulAttrs*)node->attrs)->activation;
  return graph->values[node->inputs[WEIGHTS]->buffer]->is_constant &&
         activation <= FR_ACTIVATION_GELU;
}

/* ---- Compiling ---- */

/* A vector is broadcast to a matrix, with a row stride of 0. */
static Operand operand_of(const FrTensor* tensor) {
  if (tensor == NULL) return (Operand){.value = -1};
  const int32_t last = tensor->rank - 1;
  return (Operand){(int32_t)tensor->buffer,
                   tensor->offset,
                   {last > 0 ? tensor->shape[0] : 1, tensor->shape[last]},
                   {last > 0 ? tensor->strides[0] : 0, tensor->strides[last]}};
}

static int64_t panel_count(int64_t columns) { return (columns + PANEL - 1) / PANEL; }

static FrCode pack_weights(const FrGraph* graph, const FrTensor* weights, FrBuffer* buffer,
                           FrError* error) {
  const int64_t depth = weights->shape[0];
  const int64_t columns = weights->shape[1];
  const int64_t count = panel_count(columns) * depth * PANEL;
  const int64_t size = count * (int64_t)sizeof(f32);
  int32_t is_new = 0;
  FrCode code = graph->hold_packed(graph, weights, "panels", size, buffer, &is_new, error);
  if (code != FR_OK || !is_new) return code; /* If it is not new, another program has packed it. */

  const void* value = NULL;
  code = graph->read_constant(graph, (int32_t)weights->buffer, &value, error);
  if (code != FR_OK) return code;
  const f32* source = (const f32*)((const char*)value + weights->offset);
  f32* panels = (f32*)npu_resolve(graph->device, *buffer, 0, size); /* Hardware would upload. */
  for (int64_t i = 0; i < count; ++i) {
    const int64_t k = i / PANEL % depth;
    const int64_t column = i / PANEL / depth * PANEL + i % PANEL;
    panels[i] =
        column < columns ? source[k * weights->strides[0] + column * weights->strides[1]] : 0;
  }
  return FR_OK;
}

/* The runtime owns the packed weights, and releases them itself. */
static void destroy(FrDevice* device, FrProgram* program) {
  (void)device;
  free(program->layers);
  free(program->scratch_offsets);
  free(program);
}

static FrCode fill_program(const FrGraph* graph, FrProgram* program, FrError* error) {
  program->layers = calloc((size_t)graph->node_count, sizeof(Layer));
  program->scratch_offsets = calloc((size_t)graph->value_count, sizeof(int64_t));
  if (program->layers == NULL || program->scratch_offsets == NULL) return npu_no_host_memory(error);

  for (int32_t value = graph->input_count + graph->output_count; value < graph->value_count;
       ++value) {
    program->scratch_offsets[value] = program->scratch_size;
    program->scratch_size += fr_tensor_count(graph->values[value]->layout) * (int64_t)sizeof(f32);
  }
  for (; program->layer_count < graph->node_count; ++program->layer_count) {
    const FrNode* node = graph->nodes[program->layer_count];
    Layer* layer = &program->layers[program->layer_count];
    for (int input = A; input < OUT; ++input)
      layer->operands[input] = operand_of(node->inputs[input]);
    layer->operands[OUT] = operand_of(node->outputs[0]);
    layer->activation = ((const FrFusedMatmulAttrs*)node->attrs)->activation;
    const FrCode code = pack_weights(graph, node->inputs[WEIGHTS], &layer->panels, error);
    if (code != FR_OK) return code;
  }
  return FR_OK;
}

static FrCode compile(const FrGraph* graph, FrProgram** program, FrError* error) {
  *program = calloc(1, sizeof(FrProgram));
  if (*program == NULL) return npu_no_host_memory(error);
  const FrCode code = fill_program(graph, *program, error);
  if (code != FR_OK) destroy(graph->device, *program);
  return code;
}

/* ---- Running ---- */

/* The program lives until its queued runs are done, so a job can point into it. */
typedef struct LayerJob {
  Command command;
  const Layer* layer;
  f32* data[OPERANDS];
} LayerJob;

static f32* element(const LayerJob* job, int operand, int64_t row, int64_t column) {
  const int64_t* strides = job->layer->operands[operand].strides;
  return job->data[operand] + row * strides[0] + column * strides[1];
}

static f32 epilogue(const LayerJob* job, f32 y, int64_t row, int64_t column) {
  if (job->data[BIAS] != NULL) y += *element(job, BIAS, row, column);
  if (job->data[RESIDUAL] != NULL) y += *element(job, RESIDUAL, row, column);
  switch (job->layer->activation) {
    case FR_ACTIVATION_RELU: return y < 0 ? 0 : y;
    case FR_ACTIVATION_GELU: return (f32)(y * erfc(y * -sqrt(0.5)) / 2);
    default: return y;
  }
}

static void run_layer(Command* self) {
  const LayerJob* job = (const LayerJob*)self;
  const int64_t depth = job->layer->operands[A].shape[1];
  const int64_t* shape = job->layer->operands[OUT].shape;
  for (int64_t first = 0; first < shape[1]; first += PANEL) {
    const f32* panel = job->data[WEIGHTS] + first * depth;
    for (int64_t row = 0; row < shape[0]; ++row) {
      double sums[PANEL] = {0};
      for (int64_t k = 0; k < depth; ++k) {
        const double a = *element(job, A, row, k);
        for (int j = 0; j < PANEL; ++j) sums[j] += a * panel[k * PANEL + j];
      }
      for (int64_t column = first; column < first + PANEL && column < shape[1]; ++column) {
        *element(job, OUT, row, column) = epilogue(job, (f32)sums[column - first], row, column);
      }
    }
  }
}

/* Values are numbered: the call's inputs, its outputs, then the intermediates in the scratch. */
static f32* address_of(const FrProgram* program, const FrCall* call, FrBuffer scratch,
                       const Operand* operand) {
  const int32_t value = operand->value;
  if (value < 0) return NULL;
  FrBuffer buffer = scratch;
  int64_t offset = program->scratch_offsets[value];
  if (value < call->input_count + call->output_count) {
    const FrTensor* tensor =
        value < call->input_count ? call->inputs[value] : call->outputs[value - call->input_count];
    buffer = tensor->buffer;
    offset = tensor->offset;
  }
  return (f32*)(npu_resolve(call->device, buffer, 0, 0) + offset + operand->offset);
}

static FrCode run(FrProgram* program, const FrCall* call, FrError* error) {
  FrBuffer scratch = 0;
  const FrCode code = npu_runtime->allocate_scratch(call, program->scratch_size, &scratch, error);
  if (code != FR_OK) return code;
  for (int32_t index = 0; index < program->layer_count; ++index) {
    const Layer* layer = &program->layers[index];
    LayerJob* job = malloc(sizeof *job);
    if (job == NULL) return npu_no_host_memory(error);
    *job = (LayerJob){.command.run = run_layer, .layer = layer};
    for (int operand = A; operand < OPERANDS; ++operand) {
      job->data[operand] = address_of(program, call, scratch, &layer->operands[operand]);
    }
    job->data[WEIGHTS] = (f32*)npu_resolve(call->device, layer->panels, 0, 0);
    npu_enqueue(call->stream, &job->command);
  }
  return FR_OK;
}

const FrEngine npu_engine = {
    .struct_size = FR_ENGINE_SIZE,
    .name = "dense_layers",
    .register_ops = register_ops,
    .claims = claims,
    .compile = compile,
    .run = run,
    .destroy = destroy,
};
