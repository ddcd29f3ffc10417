/* Transposed convolution over 1 to 3 spatial axes, for a real float T.
 *
 * Tensors, groups and attribute arrays are laid out as in conv_kernel.h, except for w. */
#ifndef FERRULE_KERNELS_CONV_TRANSPOSE_KERNEL_H
#define FERRULE_KERNELS_CONV_TRANSPOSE_KERNEL_H

#include <ferrule/extension.h>

typedef struct FrConvTransposeAttrs {
  uint32_t struct_size;
  int64_t stride[3];
  int64_t dilation[3];
  int64_t pad_before[3]; /* Cut from the start of the result. Never negative. */
  int64_t pad_after[3];  /* Cut from its end. Output padding lowers this, even below zero. */
  int64_t groups;
} FrConvTransposeAttrs;
#define FR_CONV_TRANSPOSE_ATTRS_SIZE FR_SIZE_THROUGH(FrConvTransposeAttrs, groups)

/* (x: T, w: T, bias: T optional) -> (out: T). w is (C, M / groups, window...). out starts as the
 * bias, or 0. Then along each axis, wherever the position is inside out,
 *   out[i * stride + k * dilation - pad_before] += w[k] * x[i]. */
FR_OP(conv_transpose, FR_CONV_TRANSPOSE_ATTRS_SIZE);

#endif /* FERRULE_KERNELS_CONV_TRANSPOSE_KERNEL_H */
