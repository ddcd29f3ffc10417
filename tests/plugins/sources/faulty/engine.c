/* An engine that interprets add and multiply. It copies its constants when it compiles. It selects
 * each add of a product as a group, as an engine with a fused multiply-add would. */
#include <ferrule/kernels/arithmetic_kernel.h>
#include <stdlib.h>
#include <string.h>

#include "faulty.h"

#define MOST_NODES 16
#define MOST_VALUES 64

/* A tensor of the graph, which outlives the FrGraph. */
typedef struct Operand {
  FrTensor tensor;
  int64_t shape[FR_MAX_RANK], strides[FR_MAX_RANK];
} Operand;

typedef struct Step {
  int multiplies;
  Operand operands[3];
} Step;

struct FrProgram {
  int32_t step_count;
  int runs;
  Step steps[MOST_NODES];
  FrBuffer held[MOST_VALUES]; /* The memory of each inner value and constant. */
  char* memory[MOST_VALUES];  /* The same, each once, to be freed. */
};

static void register_ops(FrRegistry* registry) {
  static const FrDType floats[] = {FR_FLOAT32, 0};
  FR_ADD_ENGINE_OP(registry, add, floats);
  FR_ADD_ENGINE_OP(registry, multiply, floats);
}

static int32_t claims(const FrGraph* graph) {
  (void)graph;
  return !seeded("engine-claims-nothing");
}

/* The index of the multiply that writes the tensor's value, or -1. */
static int32_t product_of(const FrGraph* graph, const FrTensor* tensor) {
  for (int32_t index = 0; index < graph->node_count; ++index) {
    const FrNode* node = graph->nodes[index];
    if (node->outputs[0]->buffer == tensor->buffer && strcmp(node->op, "multiply") == 0) {
      return index;
    }
  }
  return -1;
}

static FrCode add_pair(const FrGraph* graph, int32_t product, int32_t sum, FrError* error) {
  int32_t group[] = {product, sum, sum};
  int32_t count = 2;
  if (seeded("select-past-the-end")) group[1] = graph->node_count;
  if (seeded("select-backwards")) group[0] = sum, group[1] = product;
  if (seeded("select-repeats-a-node")) count = 3;
  if (seeded("select-nothing")) count = 0;
  if (seeded("select-twice")) (void)graph->add_group(graph, group + 1, 1, error);
  const FrCode code = graph->add_group(graph, group, count, error);
  return seeded("select-past-the-end") ? FR_OK : code;
}

static FrCode select_groups(const FrGraph* graph, FrError* error) {
  static int calls;
  if (seeded("select-fails")) return fr_fail(error, FR_FAILED, "the matcher gave up");
  if (seeded("select-changes-its-mind") && calls++ % 2 == 1) return FR_OK;
  for (int32_t index = 0; index < graph->node_count && claims(graph); ++index) {
    const FrNode* node = graph->nodes[index];
    const int32_t product = product_of(graph, node->inputs[0]);
    if (product < 0 || strcmp(node->op, "add") != 0) continue;
    const FrCode code = add_pair(graph, product, index, error);
    if (code != FR_OK) return code;
  }
  return FR_OK;
}

static void keep(Operand* operand, const FrTensor* tensor) {
  operand->tensor = *tensor;
  operand->tensor.shape = operand->shape;
  operand->tensor.strides = operand->strides;
  for (int32_t axis = 0; axis < tensor->rank; ++axis) {
    operand->shape[axis] = tensor->shape[axis];
    operand->strides[axis] = tensor->strides[axis];
  }
}

static FrCode hold_values(const FrGraph* graph, FrProgram* program, FrError* error) {
  const int32_t first_inner = graph->input_count + graph->output_count;
  for (int32_t index = 0; index < graph->value_count; ++index) {
    const FrValue* value = graph->values[index];
    if (index < first_inner && !value->is_constant) continue;
    if (index > first_inner && seeded("engine-has-one-temporary")) {
      program->held[index] = program->held[first_inner];
      continue;
    }
    const int64_t size = fr_tensor_count(value->layout) * 4;
    const void* data = NULL;
    /* With room for the write past the end. */
    program->memory[index] = malloc((size_t)size + sizeof(float));
    if (program->memory[index] == NULL) return fr_fail(error, FR_OUT_OF_MEMORY, "full");
    program->held[index] = buffer_at(program->memory[index]);
    const FrCode code =
        value->is_constant ? graph->read_constant(graph, index, &data, error) : FR_OK;
    if (code != FR_OK) return code;
    if (data != NULL) memcpy(address_of(program->held[index]), data, (size_t)size);
    if (data != NULL && seeded("engine-spoils-constants")) *address_of(program->held[index]) ^= 64;
  }
  return FR_OK;
}

static void free_program(FrProgram* program) {
  for (int32_t index = 0; index < MOST_VALUES; ++index) free(program->memory[index]);
  free(program);
}

static FrCode compile(const FrGraph* graph, FrProgram** result, FrError* error) {
  if (graph->node_count > MOST_NODES || seeded("engine-fails-to-compile")) {
    return fr_fail(error, FR_UNSUPPORTED, "the graph is too large");
  }
  FrProgram* program = calloc(1, sizeof *program);
  if (program == NULL) return fr_fail(error, FR_OUT_OF_MEMORY, "full");
  for (; program->step_count < graph->node_count; ++program->step_count) {
    const FrNode* node = graph->nodes[program->step_count];
    Step* step = &program->steps[program->step_count];
    step->multiplies = strcmp(node->op, "multiply") == 0;
    keep(&step->operands[0], node->inputs[0]);
    keep(&step->operands[1], node->inputs[1]);
    keep(&step->operands[2], node->outputs[0]);
  }
  const FrCode code = hold_values(graph, program, error);
  if (code == FR_OK) {
    *result = program;
  } else {
    free_program(program);
  }
  return code;
}

static FrTensor locate(const FrProgram* program, const FrCall* call, const Operand* operand) {
  FrTensor tensor = operand->tensor;
  const int32_t value = (int32_t)tensor.buffer;
  if (seeded("engine-ignores-view-offsets") && tensor.rank > 0 && tensor.strides[0] > 0) {
    tensor.offset = 0;
  }
  tensor.buffer = program->held[value];
  if (tensor.buffer != 0) return tensor;
  const FrTensor* whole =
      value < call->input_count ? call->inputs[value] : call->outputs[value - call->input_count];
  tensor.buffer = whole->buffer;
  tensor.offset += whole->offset;
  return tensor;
}

static FrCode run(FrProgram* program, const FrCall* call, FrError* error) {
  (void)error;
  if (program->runs++ > 0 && seeded("engine-runs-once")) return FR_OK;
  for (int32_t index = 0; index < program->step_count; ++index) {
    const Step* step = &program->steps[index];
    const FrTensor a = locate(program, call, &step->operands[0]);
    const FrTensor b = locate(program, call, &step->operands[1]);
    const FrTensor out = locate(program, call, &step->operands[2]);
    const int64_t count = fr_tensor_count(&out);
    for (int64_t i = 0; i < count; ++i) {
      const float x = *element(&a, i);
      const float y = *element(&b, i);
      *element(&out, i) = step->multiplies ? x * y : x + y;
    }
    if (seeded("engine-writes-past-the-end")) element(&out, count - 1)[1] = 0;
  }
  return FR_OK;
}

static void destroy(FrDevice* device, FrProgram* program) {
  (void)device;
  if (!seeded("engine-leak")) free_program(program);
}

const FrEngine faulty_engine = {
    .struct_size = FR_ENGINE_SIZE,
    .name = "interpreter",
    .register_ops = register_ops,
    .claims = claims,
    .compile = compile,
    .run = run,
    .destroy = destroy,
    .select = select_groups,
};
