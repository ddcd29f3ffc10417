/* Elementwise ops on signs and magnitudes. All tensors of a call have one shape. */
#ifndef FERRULE_KERNELS_SIGN_KERNEL_H
#define FERRULE_KERNELS_SIGN_KERNEL_H

#include <ferrule/extension.h>

/* (x: T) -> (out: T), for any T but bool. Integers wrap, and 0.0 becomes -0.0. */
FR_OP(negative, FR_NO_ATTRS);

/* (x: T) -> (out), for any T but bool. out is T, or the real dtype of a complex T. */
FR_OP(abs, FR_NO_ATTRS);

/* (x: T) -> (out: T), for any T but bool. x / abs(x), or 0 where x is 0. */
FR_OP(sign, FR_NO_ATTRS);

/* (x: T) -> (out: bool), for a real float T. The sign bit, of a zero or a NaN too. */
FR_OP(signbit, FR_NO_ATTRS);

/* (a: T, b: T) -> (out: T), for a real float T. The magnitude of a with the sign bit of b. */
FR_OP(copysign, FR_NO_ATTRS);

/* (x: T) -> (out: T), for a complex T. Negates the imaginary part. */
FR_OP(conj, FR_NO_ATTRS);

#endif /* FERRULE_KERNELS_SIGN_KERNEL_H */
