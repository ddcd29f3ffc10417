/* Writing by index: (x: T, index: int64, updates: T) -> (out: T).
 *
 * out starts as a copy of x; with FR_IN_PLACE it may be x, but never index or updates. Those two
 * have one shape, which is that of x on every axis but `axis`. Indices are as in gather_kernel.h.
 */
#ifndef FERRULE_KERNELS_SCATTER_KERNEL_H
#define FERRULE_KERNELS_SCATTER_KERNEL_H

#include <ferrule/extension.h>

typedef struct FrScatterAttrs {
  uint32_t struct_size;
  int64_t axis; /* From 0 to rank - 1. */
} FrScatterAttrs;
#define FR_SCATTER_ATTRS_SIZE FR_SIZE_THROUGH(FrScatterAttrs, axis)

/* For axis 1 of 3: out[i, index[i, j, k], k] = updates[i, j, k]. Where an index repeats, any one
 * of its updates remains. */
FR_PRIMITIVE(scatter, FR_SCATTER_ATTRS_SIZE);

/* The same with +=, so every update counts. T is not bool. */
FR_PRIMITIVE(scatter_add, FR_SCATTER_ATTRS_SIZE);

#endif /* FERRULE_KERNELS_SCATTER_KERNEL_H */
