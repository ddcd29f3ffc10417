/* Finding the true elements of a mask. */
#ifndef FERRULE_KERNELS_NONZERO_KERNEL_H
#define FERRULE_KERNELS_NONZERO_KERNEL_H

#include <ferrule/extension.h>

/* (mask: T) -> (out: int64), both of rank 1, where T is bool. The positions of the true elements,
 * in rising order. The kernel gets out from FrRuntime.allocate_output, even if its length is 0. */
FR_OP(nonzero, FR_NO_ATTRS);

#endif /* FERRULE_KERNELS_NONZERO_KERNEL_H */
