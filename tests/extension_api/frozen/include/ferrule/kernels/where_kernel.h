/* Elementwise selection. */
#ifndef FERRULE_KERNELS_WHERE_KERNEL_H
#define FERRULE_KERNELS_WHERE_KERNEL_H

#include <ferrule/extension.h>

/* (condition: bool, a: T, b: T) -> (out: T), all of one shape. out = condition ? a : b. */
FR_PRIMITIVE(where, FR_NO_ATTRS);

#endif /* FERRULE_KERNELS_WHERE_KERNEL_H */
