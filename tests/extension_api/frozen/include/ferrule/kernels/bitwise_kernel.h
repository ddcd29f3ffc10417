/* Elementwise bit operations: (a: T, b: T) -> (out: T), all of one shape.
 *
 * T is an integer, or bool, for which these are the logical operations. */
#ifndef FERRULE_KERNELS_BITWISE_KERNEL_H
#define FERRULE_KERNELS_BITWISE_KERNEL_H

#include <ferrule/extension.h>

FR_PRIMITIVE(bitwise_and, FR_NO_ATTRS);
FR_PRIMITIVE(bitwise_or, FR_NO_ATTRS);
FR_OP(bitwise_xor, FR_NO_ATTRS);

/* (x: T) -> (out: T). */
FR_OP(bitwise_invert, FR_NO_ATTRS);

/* T is an integer. A right shift keeps the sign. If b is negative, or not less than the width of T,
 * every bit is shifted out. */
FR_OP(bitwise_left_shift, FR_NO_ATTRS);
FR_OP(bitwise_right_shift, FR_NO_ATTRS);

#endif /* FERRULE_KERNELS_BITWISE_KERNEL_H */
