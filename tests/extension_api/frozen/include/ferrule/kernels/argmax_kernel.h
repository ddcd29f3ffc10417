/* Finding extremes along an axis. */
#ifndef FERRULE_KERNELS_ARGMAX_KERNEL_H
#define FERRULE_KERNELS_ARGMAX_KERNEL_H

#include <ferrule/extension.h>

typedef struct FrArgmaxAttrs {
  uint32_t struct_size;
  int64_t axis; /* From 0 to rank - 1. */
} FrArgmaxAttrs;
#define FR_ARGMAX_ATTRS_SIZE FR_SIZE_THROUGH(FrArgmaxAttrs, axis)

/* (x: T) -> (out: int64), for any T that is not complex. out has the shape of x, with length 1 on
 * the axis. It is the position of the first NaN, or else of the first extreme. */
FR_OP(argmax, FR_ARGMAX_ATTRS_SIZE);
FR_OP(argmin, FR_ARGMAX_ATTRS_SIZE);

#endif /* FERRULE_KERNELS_ARGMAX_KERNEL_H */
