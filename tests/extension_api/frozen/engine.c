/* FrEngine. It queues a command for each node, and keeps its own copy of each constant. */
#include <ferrule/kernels/arithmetic_kernel.h>
#include <stdlib.h>
#include <string.h>

#include "frozen.h"

#define MOST_VALUES 32

typedef struct Step {
  Command command;    /* Its views lack their addresses. */
  FrBuffer values[3]; /* Which value each view is of: the two inputs, then the output. */
  int64_t offsets[3];
} Step;

struct FrProgram {
  int32_t value_count, step_count;
  int64_t sizes[MOST_VALUES];
  char* constants[MOST_VALUES];
  Step steps[];
};

static FrCode run_multiply(const Command* self) {
  for (int64_t i = 0; i < self->out.count; ++i) {
    *(float*)element(&self->out, i) =
        *(float*)element(&self->in[0], i) * *(float*)element(&self->in[1], i);
  }
  return FR_OK;
}

static View* operand(Command* command, int index) {
  return index < 2 ? &command->in[index] : &command->out;
}

static void register_ops(FrRegistry* registry) {
  static const FrDType floats[] = {FR_FLOAT32, 0};
  note("FrEngine.register_ops");
  FR_ADD_ENGINE_OP(registry, add, floats);
  FR_ADD_ENGINE_OP(registry, multiply, floats);
}

static int32_t claims(const FrGraph* graph) {
  note("FrEngine.claims");
  return graph->nodes[0]->outputs[0]->rank > 0;
}

static FrCode keep_constant(const FrGraph* graph, int32_t index, FrProgram* program,
                            FrError* error) {
  const int64_t size = program->sizes[index];
  FrBuffer buffer = 0;
  int32_t is_new = 0;
  note("FrGraph.hold_packed");
  FrCode code = graph->hold_packed(graph, graph->values[index]->layout, "as is", size, &buffer,
                                   &is_new, error);
  program->constants[index] = address_of(buffer);
  if (code != FR_OK || !is_new) return code;
  const void* data = NULL;
  note("FrGraph.read_constant");
  code = graph->read_constant(graph, index, &data, error);
  if (code == FR_OK) memcpy(address_of(buffer), data, (size_t)size);
  return code;
}

static void describe(const FrNode* node, Step* step) {
  step->command.run = strcmp(node->op, "add") == 0 ? run_add : run_multiply;
  for (int i = 0; i < 3; ++i) {
    const FrTensor* tensor = i < 2 ? node->inputs[i] : node->outputs[0];
    *operand(&step->command, i) = layout_of(tensor);
    step->values[i] = tensor->buffer;
    step->offsets[i] = tensor->offset;
  }
}

static FrCode compile(const FrGraph* graph, FrProgram** result, FrError* error) {
  note("FrEngine.compile");
  if (graph->value_count > MOST_VALUES) return fr_fail(error, FR_UNSUPPORTED, "too many values");
  FrProgram* program = calloc(1, sizeof *program + (size_t)graph->node_count * sizeof(Step));
  if (program == NULL) return fr_fail(error, FR_OUT_OF_MEMORY, "there is no room for a program");
  program->value_count = graph->value_count;
  program->step_count = graph->node_count;
  for (int32_t i = 0; i < graph->node_count; ++i) describe(graph->nodes[i], &program->steps[i]);
  for (int32_t i = 0; i < graph->value_count; ++i) {
    const FrValue* value = graph->values[i];
    program->sizes[i] = fr_tensor_count(value->layout) * fr_dtype_size(value->layout->dtype);
    const FrCode code = value->is_constant ? keep_constant(graph, i, program, error) : FR_OK;
    if (code == FR_OK) continue;
    free(program);
    return code;
  }
  *result = program;
  return FR_OK;
}

/* Finds where each value lies in this run. */
static FrCode place(const FrProgram* program, const FrCall* call, char** data, FrError* error) {
  for (int32_t i = 0; i < program->value_count; ++i) {
    const int32_t output = i - call->input_count;
    if (program->constants[i] != NULL) {
      data[i] = program->constants[i];
    } else if (output < call->output_count) {
      data[i] = view_of(output < 0 ? call->inputs[i] : call->outputs[output]).data;
    } else {
      FrBuffer scratch = 0;
      note("FrRuntime.allocate_scratch");
      const FrCode code = ferrule->allocate_scratch(call, program->sizes[i], &scratch, error);
      if (code != FR_OK) return code;
      data[i] = address_of(scratch);
    }
  }
  return FR_OK;
}

static FrCode run(FrProgram* program, const FrCall* call, FrError* error) {
  note("FrEngine.run");
  char* data[MOST_VALUES];
  FrCode code = place(program, call, data, error);
  for (int32_t index = 0; index < program->step_count && code == FR_OK; ++index) {
    Step step = program->steps[index];
    step.command.id = call->id;
    for (int i = 0; i < 3; ++i)
      operand(&step.command, i)->data = data[step.values[i]] + step.offsets[i];
    code = enqueue(call->stream, &step.command, error);
  }
  return code;
}

static void destroy(FrDevice* device, FrProgram* program) {
  (void)device;
  note("FrEngine.destroy");
  free(program);
}

const FrEngine engine = {
    .struct_size = FR_ENGINE_SIZE,
    .name = "steps",
    .register_ops = register_ops,
    .claims = claims,
    .compile = compile,
    .run = run,
    .destroy = destroy,
};
