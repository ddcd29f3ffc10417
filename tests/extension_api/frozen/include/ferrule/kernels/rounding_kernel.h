/* Elementwise rounding, for a real float T. All tensors of a call have one shape. */
#ifndef FERRULE_KERNELS_ROUNDING_KERNEL_H
#define FERRULE_KERNELS_ROUNDING_KERNEL_H

#include <ferrule/extension.h>

/* (x: T) -> (out: T). A whole number with the sign of x. Infinities and NaN are unchanged. */
FR_PRIMITIVE(floor, FR_NO_ATTRS);
FR_OP(ceil, FR_NO_ATTRS);
FR_OP(trunc, FR_NO_ATTRS);
FR_OP(round, FR_NO_ATTRS); /* To nearest, ties to even. */

/* (a: T, b: T) -> (out: T). The value of T next to a in the direction of b, or b if they are equal.
 */
FR_OP(nextafter, FR_NO_ATTRS);

#endif /* FERRULE_KERNELS_ROUNDING_KERNEL_H */
