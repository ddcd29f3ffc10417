/* Convolution over 1 to 3 spatial axes, for a real float T.
 *
 * x is (N, C, spatial...) and out is (N, M, spatial...). The optional bias is (M). Channels are
 * split into `groups` runs that do not mix. The attribute arrays have an entry per spatial axis,
 * outermost first, then zeros. */
#ifndef FERRULE_KERNELS_CONV_KERNEL_H
#define FERRULE_KERNELS_CONV_KERNEL_H

#include <ferrule/extension.h>

typedef struct FrConvAttrs {
  uint32_t struct_size;
  int64_t stride[3];
  int64_t dilation[3];
  int64_t pad_before[3]; /* Padding is never negative. */
  int64_t pad_after[3];
  int64_t groups;
} FrConvAttrs;
#define FR_CONV_ATTRS_SIZE FR_SIZE_THROUGH(FrConvAttrs, groups)

/* (x: T, w: T, bias: T optional) -> (out: T). w is (M, C / groups, window...). Along each axis,
 *   out[o] = bias + the sum over k of w[k] * x[o * stride + k * dilation - pad_before],
 * where x is 0 outside its bounds. */
FR_OP(conv, FR_CONV_ATTRS_SIZE);

#endif /* FERRULE_KERNELS_CONV_KERNEL_H */
