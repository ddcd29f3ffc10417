/* Rotary position embedding, for a real float T. */
#ifndef FERRULE_KERNELS_ROPE_KERNEL_H
#define FERRULE_KERNELS_ROPE_KERNEL_H

#include <ferrule/extension.h>

typedef struct FrRopeAttrs {
  uint32_t struct_size;
  int64_t interleaved; /* 0 or 1. */
} FrRopeAttrs;
#define FR_ROPE_ATTRS_SIZE FR_SIZE_THROUGH(FrRopeAttrs, interleaved)

/* (x: T, cos: T, sin: T) -> (out: T). With the same leading axes in all, x and out are (..., D),
 * and cos and sin are (..., R), where 2 R <= D. They are usually broadcast over the heads.
 *
 * Pair i of a row is its elements i and R + i or, if interleaved, 2 i and 2 i + 1. The pair (a, b)
 * becomes (a cos[i] - b sin[i], b cos[i] + a sin[i]). The elements from 2 R on are copied. */
FR_OP(rope, FR_ROPE_ATTRS_SIZE);

#endif /* FERRULE_KERNELS_ROPE_KERNEL_H */
