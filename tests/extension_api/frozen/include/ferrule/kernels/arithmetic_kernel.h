/* Elementwise arithmetic: (a: T, b: T) -> (out: T), all of one shape.
 *
 * T is any dtype but bool, unless said otherwise. Integers wrap and never trap. Floats follow
 * IEEE 754, with the special cases of the Python Array API standard. */
#ifndef FERRULE_KERNELS_ARITHMETIC_KERNEL_H
#define FERRULE_KERNELS_ARITHMETIC_KERNEL_H

#include <ferrule/extension.h>

FR_PRIMITIVE(add, FR_NO_ATTRS);
FR_PRIMITIVE(subtract, FR_NO_ATTRS);
FR_PRIMITIVE(multiply, FR_NO_ATTRS);

/* a / b. An integer quotient is truncated towards zero, and is 0 where b is 0. */
FR_PRIMITIVE(divide, FR_NO_ATTRS);

/* a to the power b. For integers a negative b gives the true result truncated towards zero, and 0
 * where a is 0. */
FR_PRIMITIVE(pow, FR_NO_ATTRS);

/* The larger or the smaller one, or NaN if either is NaN. T may be bool, and is not complex. */
FR_PRIMITIVE(maximum, FR_NO_ATTRS);
FR_OP(minimum, FR_NO_ATTRS);

/* a // b and a % b as in Python, so the remainder has the sign of b. Where b is 0, both are 0 for
 * integers, and a / b and NaN for floats. Unlike Python's, a // b is also a / b where either is
 * infinite. T is not complex. */
FR_OP(floor_divide, FR_NO_ATTRS);
FR_OP(remainder, FR_NO_ATTRS);

#endif /* FERRULE_KERNELS_ARITHMETIC_KERNEL_H */
