/* Reductions. The output has the rank of x, with length 1 on each reduced axis. */
#ifndef FERRULE_KERNELS_REDUCE_KERNEL_H
#define FERRULE_KERNELS_REDUCE_KERNEL_H

#include <ferrule/extension.h>

typedef struct FrReduceAttrs {
  uint32_t struct_size;
  uint64_t axes; /* Axis i is reduced if bit i is set. No bit need be. */
} FrReduceAttrs;
#define FR_REDUCE_ATTRS_SIZE FR_SIZE_THROUGH(FrReduceAttrs, axes)

/* (x: T) -> (out: T), for any T but bool. Integers wrap. The error of a float sum must not grow in
 * proportion to its length: add pairwise, or in a wider type. A float product overflows or
 * underflows only if its result does, as the decomposition sees to. */
FR_PRIMITIVE(sum, FR_REDUCE_ATTRS_SIZE);
FR_OP(prod, FR_REDUCE_ATTRS_SIZE);

/* (x: T) -> (out: T), for any T that is not complex. NaN if any element is NaN. */
FR_PRIMITIVE(max, FR_REDUCE_ATTRS_SIZE);
FR_OP(min, FR_REDUCE_ATTRS_SIZE);

#endif /* FERRULE_KERNELS_REDUCE_KERNEL_H */
