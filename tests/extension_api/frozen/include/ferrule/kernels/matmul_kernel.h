/* Matrix products. */
#ifndef FERRULE_KERNELS_MATMUL_KERNEL_H
#define FERRULE_KERNELS_MATMUL_KERNEL_H

#include <ferrule/extension.h>

/* (a: T, b: T) -> (out: T), for any T but bool.
 * The shapes are (..., M, K), (..., K, N) and (..., M, N), with the same leading axes in all three.
 * Accumulate float16 and bfloat16 in float32. */
FR_PRIMITIVE(matmul, FR_NO_ATTRS);

#endif /* FERRULE_KERNELS_MATMUL_KERNEL_H */
