/* A plugin without streams whose kernel and engine take a millisecond for each `negative`.
 *
 * The option signal_at=N restarts the count of those steps, and raises SIGINT in the Nth. Setting
 * the option `steps` fails, with the count as its message. */
#include <ferrule/engine.h>
#include <ferrule/kernels/sign_kernel.h>
#include <signal.h>
#include <stdio.h>
#include <time.h>

#include "level0.h"

struct FrProgram {
  int32_t node_count;
};

static const FrDType floats[] = {FR_FLOAT32, 0};
static const FrRuntime* runtime;
static long steps, signal_at;

static float* data_of(const FrTensor* tensor) {
  return (float*)(memory_of(tensor->buffer) + tensor->offset);
}

static void negate(const FrTensor* source, const FrTensor* target) {
  for (int64_t i = 0; i < fr_tensor_count(target); ++i) data_of(target)[i] = -data_of(source)[i];
  if (++steps == signal_at) raise(SIGINT);
  nanosleep(&(struct timespec){0, 1000000}, NULL);
}

FrCode fr_negative_kernel(const FrCall* call, FrError* error) {
  (void)error;
  negate(call->inputs[0], call->outputs[0]);
  return FR_OK;
}

static void register_kernels(FrRegistry* registry) {
  FR_ADD_KERNEL(registry, negative, floats, FR_IN_PLACE);
}

static void register_ops(FrRegistry* registry) { FR_ADD_ENGINE_OP(registry, negative, floats); }

/* The tests give it only chains, with one input and one output. */
static FrCode compile(const FrGraph* graph, FrProgram** program, FrError* error) {
  *program = malloc(sizeof **program);
  if (*program == NULL) return fr_fail(error, FR_OUT_OF_MEMORY, "out of memory");
  (*program)->node_count = graph->node_count;
  return FR_OK;
}

static FrCode run(FrProgram* program, const FrCall* call, FrError* error) {
  for (int32_t node = 0; node < program->node_count; ++node) {
    if (runtime->is_interrupted(call)) return fr_fail(error, FR_FAILED, "interrupted");
    negate(node == 0 ? call->inputs[0] : call->outputs[0], call->outputs[0]);
  }
  return FR_OK;
}

static void destroy(FrDevice* device, FrProgram* program) {
  (void)device;
  free(program);
}

static const void* get_extension(const char* name, uint32_t version) {
  static const FrEngine engine = {FR_ENGINE_SIZE, "slow", register_ops, NULL, compile, run, destroy,
                                  NULL,           0};
  return strcmp(name, FR_ENGINE_EXTENSION) == 0 && version == FR_ENGINE_VERSION ? &engine : NULL;
}

static FrCode set_option(const char* name, const char* value, FrError* error) {
  if (strcmp(name, "steps") == 0) {
    snprintf(error->message, sizeof error->message, "%ld", steps);
    return FR_FAILED;
  }
  steps = 0;
  signal_at = strtol(value, NULL, 10);
  return FR_OK;
}

FrCode ferrule_plugin_init(const FrRuntime* given, const FrPlugin** plugin, FrError* error) {
  (void)error;
  runtime = given;
  table.register_kernels = register_kernels;
  table.get_extension = get_extension;
  table.set_option = set_option;
  *plugin = &table;
  return FR_OK;
}
