/* A plugin with float32 kernels for the composite ops: plain loops, written from the headers alone.
 * Each file kernels/NAME_kernel.c is found by the build, and registers its own. */
#ifndef COMPOSITES_H
#define COMPOSITES_H

#include <ferrule/extension.h>
#include <stddef.h>

char* address_of(FrBuffer buffer);

/* The first element. */
static inline void* data_of(const FrTensor* tensor) {
  return address_of(tensor->buffer) + tensor->offset;
}

/* NULL if the call leaves the input out. */
static inline const FrTensor* optional_input(const FrCall* call, int32_t index) {
  return index < call->input_count ? call->inputs[index] : NULL;
}

/* The product of the lengths of the later axes. */
static inline int64_t elements_after(const FrTensor* tensor, int64_t axis) {
  int64_t count = 1;
  while (++axis < tensor->rank) count *= tensor->shape[axis];
  return count;
}

/* Registers a kernel with no flags, so all its tensors are row-major and have no gaps. */
#define ADD_FLOAT32_KERNEL(registry, op)             \
  do {                                               \
    static const FrDType floats[] = {FR_FLOAT32, 0}; \
    FR_ADD_KERNEL(registry, op, floats, 0);          \
  } while (0)

#endif
