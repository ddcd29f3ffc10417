/* Concatenation, for any T. */
#ifndef FERRULE_KERNELS_CONCAT_KERNEL_H
#define FERRULE_KERNELS_CONCAT_KERNEL_H

#include <ferrule/extension.h>

typedef struct FrConcatAttrs {
  uint32_t struct_size;
  int64_t axis; /* From 0 to rank - 1. */
} FrConcatAttrs;
#define FR_CONCAT_ATTRS_SIZE FR_SIZE_THROUGH(FrConcatAttrs, axis)

/* (x0: T, x1: T, x2: T optional, x3: T optional, x4: T optional, x5: T optional, x6: T optional,
 * x7: T optional) -> (out: T). Lays the parts end to end along the axis. They agree with out on
 * every other axis. No part follows an absent one. A longer list arrives as nested calls. */
FR_OP(concat, FR_CONCAT_ATTRS_SIZE);

#endif /* FERRULE_KERNELS_CONCAT_KERNEL_H */
