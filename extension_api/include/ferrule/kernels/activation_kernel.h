/* Elementwise activations: (x: T) -> (out: T), of one shape, for a real float T. NaN stays NaN. */
#ifndef FERRULE_KERNELS_ACTIVATION_KERNEL_H
#define FERRULE_KERNELS_ACTIVATION_KERNEL_H

#include <ferrule/extension.h>

FR_OP(relu, FR_NO_ATTRS);    /* max(x, 0). T may also be an integer. */
FR_OP(sigmoid, FR_NO_ATTRS); /* 1 / (1 + exp(-x)) */
FR_OP(gelu, FR_NO_ATTRS);    /* x * (1 + erf(x / sqrt(2))) / 2 */
FR_OP(silu, FR_NO_ATTRS);    /* x * sigmoid(x) */

/* x * (1 + tanh(sqrt(2 / pi) * (x + 0.044715 x^3))) / 2 */
FR_OP(gelu_tanh, FR_NO_ATTRS);

#endif /* FERRULE_KERNELS_ACTIVATION_KERNEL_H */
