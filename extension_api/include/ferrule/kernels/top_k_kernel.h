/* The largest or smallest elements along an axis, for any T that is not complex. */
#ifndef FERRULE_KERNELS_TOP_K_KERNEL_H
#define FERRULE_KERNELS_TOP_K_KERNEL_H

#include <ferrule/extension.h>

typedef struct FrTopKAttrs {
  uint32_t struct_size;
  int64_t axis;    /* From 0 to rank - 1. */
  int64_t k;       /* At most the length of that axis. */
  int64_t largest; /* 0 or 1. */
} FrTopKAttrs;
#define FR_TOP_K_ATTRS_SIZE FR_SIZE_THROUGH(FrTopKAttrs, largest)

/* (x: T) -> (values: T, indices: int64), with the shape of x but length k on the axis. They are the
 * first k of what sort and argsort give, with `largest` for `descending`. So NaN is larger than
 * every number, and of equal elements the earlier comes first. */
FR_OP(top_k, FR_TOP_K_ATTRS_SIZE);

#endif /* FERRULE_KERNELS_TOP_K_KERNEL_H */
