/* Elementwise circular and hyperbolic functions, as in C99, to within 4 ULP.
 *
 * (x: T) -> (out: T), of one shape, for a real or complex float T, unless said otherwise. */
#ifndef FERRULE_KERNELS_TRIGONOMETRIC_KERNEL_H
#define FERRULE_KERNELS_TRIGONOMETRIC_KERNEL_H

#include <ferrule/extension.h>

FR_PRIMITIVE(sin, FR_NO_ATTRS);
FR_PRIMITIVE(cos, FR_NO_ATTRS);
FR_OP(tan, FR_NO_ATTRS);
FR_OP(asin, FR_NO_ATTRS);
FR_OP(acos, FR_NO_ATTRS);
FR_OP(atan, FR_NO_ATTRS);

FR_OP(sinh, FR_NO_ATTRS);
FR_OP(cosh, FR_NO_ATTRS);
FR_PRIMITIVE(tanh, FR_NO_ATTRS);
FR_OP(asinh, FR_NO_ATTRS);
FR_OP(acosh, FR_NO_ATTRS);
FR_OP(atanh, FR_NO_ATTRS);

/* (y: T, x: T) -> (out: T), for a real T. The angle of the point (x, y). */
FR_PRIMITIVE(atan2, FR_NO_ATTRS);

#endif /* FERRULE_KERNELS_TRIGONOMETRIC_KERNEL_H */
