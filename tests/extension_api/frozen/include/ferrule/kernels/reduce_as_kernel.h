/* The inverse of broadcasting. */
#ifndef FERRULE_KERNELS_REDUCE_AS_KERNEL_H
#define FERRULE_KERNELS_REDUCE_AS_KERNEL_H

#include <ferrule/extension.h>

/* (x: T) -> (out: T), for any T but bool. The shape of out broadcasts to that of x, and may have
 * fewer axes. Sums x over each axis that out lacks or has with length 1. If there is none, out = x.
 */
FR_OP(reduce_as, FR_NO_ATTRS);

#endif /* FERRULE_KERNELS_REDUCE_AS_KERNEL_H */
