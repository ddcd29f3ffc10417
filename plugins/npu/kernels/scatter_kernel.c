/* This file calls the copy kernel. Including its header is enough: the build sees the include, and
 * compiles copy_kernel.c whenever it compiles this file. */
#include <ferrule/kernels/copy_kernel.h>
#include <ferrule/kernels/scatter_kernel.h>
#include <string.h>

#include "funcs/dtypes.h"
#include "funcs/indexing.h"

enum { OUT, X, INDEX, UPDATES };

static void store(char* indexed, char* value, size_t size) { memcpy(indexed, value, size); }

static void add(char* indexed, char* value, size_t size) {
  if (size == sizeof(f32)) {
    *(f32*)indexed += *(f32*)value;
  } else {
    *(u64*)indexed += *(u64*)value;
  }
}

static void apply_updates(const Job* job, MoveFunction move) {
  FrScatterAttrs attrs;
  memcpy(&attrs, job->attrs, sizeof attrs);
  for_each_index(job, attrs.axis, &job->views[OUT], &job->views[INDEX], &job->views[UPDATES], move);
}

static void scatter(Job* job) { apply_updates(job, store); }
static void scatter_add(Job* job) { apply_updates(job, add); }

static FrCode copy_and_launch(const FrCall* call, DeviceFunction function, FrError* error) {
  const FrTensor* x = call->inputs[0];
  const FrTensor* out = call->outputs[0];
  if (x->buffer != out->buffer || x->offset != out->offset) {
    FrCall copy = *call;
    copy.input_count = 1;
    const FrCode code = fr_copy_kernel(&copy, error);
    if (code != FR_OK) return code;
  }
  return npu_launch(call, function, NULL, error);
}

FrCode fr_scatter_kernel(const FrCall* call, FrError* error) {
  return copy_and_launch(call, scatter, error);
}

FrCode fr_scatter_add_kernel(const FrCall* call, FrError* error) {
  return copy_and_launch(call, scatter_add, error);
}

FR_REGISTER_KERNELS(scatter, registry) {
  FR_ADD_KERNEL(registry, scatter, ALL_DTYPES, FR_ANY_LAYOUT);
  FR_ADD_KERNEL(registry, scatter_add, NUMBERS, FR_ANY_LAYOUT);
}
