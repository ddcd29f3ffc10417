/* Elementwise comparisons: (a: T, b: T) -> (out: bool), all of one shape.
 *
 * NaN is unequal to everything and unordered. "Greater" is "less" with a and b exchanged. */
#ifndef FERRULE_KERNELS_COMPARE_KERNEL_H
#define FERRULE_KERNELS_COMPARE_KERNEL_H

#include <ferrule/extension.h>

FR_PRIMITIVE(equal, FR_NO_ATTRS);
FR_OP(not_equal, FR_NO_ATTRS);

/* T is not complex. */
FR_PRIMITIVE(less, FR_NO_ATTRS);
FR_OP(less_equal, FR_NO_ATTRS);

#endif /* FERRULE_KERNELS_COMPARE_KERNEL_H */
