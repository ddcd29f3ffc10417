/* Softmax along an axis: (x: T) -> (out: T), of one shape, for a real float T.
 *
 * Large inputs must not overflow. A row with a NaN or +infinity, or of -infinity alone, is NaN. */
#ifndef FERRULE_KERNELS_SOFTMAX_KERNEL_H
#define FERRULE_KERNELS_SOFTMAX_KERNEL_H

#include <ferrule/extension.h>

typedef struct FrSoftmaxAttrs {
  uint32_t struct_size;
  int64_t axis; /* From 0 to rank - 1. */
} FrSoftmaxAttrs;
#define FR_SOFTMAX_ATTRS_SIZE FR_SIZE_THROUGH(FrSoftmaxAttrs, axis)

/* exp(x) / sum(exp(x)) */
FR_OP(softmax, FR_SOFTMAX_ATTRS_SIZE);

/* x - log(sum(exp(x))). A result close to 0 keeps its relative accuracy, which takes log1p. */
FR_OP(log_softmax, FR_SOFTMAX_ATTRS_SIZE);

#endif /* FERRULE_KERNELS_SOFTMAX_KERNEL_H */
