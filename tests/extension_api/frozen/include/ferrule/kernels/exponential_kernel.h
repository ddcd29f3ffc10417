/* Elementwise exponentials, logarithms and roots, as in C99, to within 4 ULP.
 *
 * (x: T) -> (out: T), of one shape, for a real or complex float T, unless said otherwise. */
#ifndef FERRULE_KERNELS_EXPONENTIAL_KERNEL_H
#define FERRULE_KERNELS_EXPONENTIAL_KERNEL_H

#include <ferrule/extension.h>

FR_PRIMITIVE(exp, FR_NO_ATTRS);
FR_PRIMITIVE(expm1, FR_NO_ATTRS);
FR_PRIMITIVE(log, FR_NO_ATTRS);
FR_PRIMITIVE(log1p, FR_NO_ATTRS);
FR_OP(log2, FR_NO_ATTRS);
FR_OP(log10, FR_NO_ATTRS);
FR_PRIMITIVE(sqrt, FR_NO_ATTRS);
FR_PRIMITIVE(erf, FR_NO_ATTRS); /* T is real. */

/* (a: T, b: T) -> (out: T), for a real T. No intermediate value overflows. */
FR_OP(hypot, FR_NO_ATTRS);     /* sqrt(a * a + b * b) */
FR_OP(logaddexp, FR_NO_ATTRS); /* log(exp(a) + exp(b)) */

#endif /* FERRULE_KERNELS_EXPONENTIAL_KERNEL_H */
