/* Copying within one device. */
#ifndef FERRULE_KERNELS_COPY_KERNEL_H
#define FERRULE_KERNELS_COPY_KERNEL_H

#include <ferrule/extension.h>

/* (x: T) -> (out: T), of one shape. out = x, bit for bit.
 * Declare strides for both: this is the kernel that makes contiguous copies for all the others. */
FR_PRIMITIVE(copy, FR_NO_ATTRS);

#endif /* FERRULE_KERNELS_COPY_KERNEL_H */
