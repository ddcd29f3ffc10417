/* This file reuses the copy kernel. Including its header is all that takes: the build sees the
 * include, and compiles copy_kernel.c whenever it compiles this. */
#include <ferrule/kernels/copy_kernel.h>
#include <ferrule/kernels/scatter_kernel.h>
#include <string.h>

#include "funcs/dtypes.h"
#include "funcs/indexing.h"

enum { OUT, X, INDEX, UPDATES };

static void put(char* indexed, char* positional, size_t size) { memcpy(indexed, positional, size); }

static void add(char* indexed, char* positional, size_t size) {
  if (size == sizeof(f32)) {
    *(f32*)indexed += *(f32*)positional;
  } else {
    *(u64*)indexed += *(u64*)positional;
  }
}

static void apply_updates(const Job* job, Move move) {
  FrScatterAttrs attrs;
  memcpy(&attrs, job->attrs, sizeof attrs);
  follow_indices(job, attrs.axis, &job->views[OUT], &job->views[INDEX], &job->views[UPDATES], move);
}

static void scatter(Job* job) { apply_updates(job, put); }
static void scatter_add(Job* job) { apply_updates(job, add); }

static FrCode copy_and_launch(const FrCall* call, Program program, FrError* error) {
  const FrTensor* x = call->inputs[0];
  const FrTensor* out = call->outputs[0];
  if (x->buffer != out->buffer || x->offset != out->offset) {
    FrCall copy = *call;
    copy.input_count = 1;
    const FrCode code = fr_copy_kernel(&copy, error);
    if (code != FR_OK) return code;
  }
  return npu_launch(call, program, NULL, error);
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
