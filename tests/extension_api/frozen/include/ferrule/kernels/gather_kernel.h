/* Reading by index. */
#ifndef FERRULE_KERNELS_GATHER_KERNEL_H
#define FERRULE_KERNELS_GATHER_KERNEL_H

#include <ferrule/extension.h>

typedef struct FrGatherAttrs {
  uint32_t struct_size;
  int64_t axis; /* From 0 to rank - 1. */
} FrGatherAttrs;
#define FR_GATHER_ATTRS_SIZE FR_SIZE_THROUGH(FrGatherAttrs, axis)

/* (x: T, index: int64) -> (out: T). index and out have one shape, which is that of x on every axis
 * but `axis`. For axis 1 of 3: out[i, j, k] = x[i, index[i, j, k], k].
 *
 * A negative index counts from the end. One outside the axis fails with FR_INDEX_OUT_OF_RANGE, and
 * is never used as an address. Picking whole rows shows as an index with stride 0. */
FR_PRIMITIVE(gather, FR_GATHER_ATTRS_SIZE);

#endif /* FERRULE_KERNELS_GATHER_KERNEL_H */
