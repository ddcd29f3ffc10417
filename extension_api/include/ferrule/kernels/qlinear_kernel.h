/* Layers on 8-bit values. T, W and Q are each int8 or uint8, and a kernel declares all that a call
 * has. The results are exact.
 *
 * A product first takes each operand's zero point from it. Its sums, with the bias, are int32 and
 * wrap. With relu, a negative sum then becomes 0. The last two inputs decide what out is:
 *   neither      int32    the sums
 *   scale alone  float32  y = float32(sums) * scale, rounded to float32
 *   both         Q        round(y) + zero_point, clamped as `quantize` does it
 * x_zero_point and zero_point are 0-d. w_zero_point, bias and scale have one element for each
 * output channel. */
#ifndef FERRULE_KERNELS_QLINEAR_KERNEL_H
#define FERRULE_KERNELS_QLINEAR_KERNEL_H

#include <ferrule/extension.h>
#include <ferrule/kernels/pool_kernel.h>

typedef struct FrQlinearMatmulAttrs {
  uint32_t struct_size;
  int64_t relu; /* 0 or 1. */
} FrQlinearMatmulAttrs;
#define FR_QLINEAR_MATMUL_ATTRS_SIZE FR_SIZE_THROUGH(FrQlinearMatmulAttrs, relu)

/* (x: T, w: W, x_zero_point: T, w_zero_point: W, bias: int32 optional, scale: float32 optional,
 * zero_point: Q optional) -> (out). With the same leading axes in all, x is (..., M, K), w is
 * (..., K, N) and out is (..., M, N). The output channels are the N columns. */
FR_OP(qlinear_matmul, FR_QLINEAR_MATMUL_ATTRS_SIZE);

typedef struct FrQlinearConvAttrs {
  uint32_t struct_size;
  int64_t stride[3]; /* These five are as in conv_kernel.h. */
  int64_t dilation[3];
  int64_t pad_before[3];
  int64_t pad_after[3];
  int64_t groups;
  int64_t relu; /* 0 or 1. */
} FrQlinearConvAttrs;
#define FR_QLINEAR_CONV_ATTRS_SIZE FR_SIZE_THROUGH(FrQlinearConvAttrs, relu)

/* (x: T, w: W, x_zero_point: T, w_zero_point: W, bias: int32 optional, scale: float32 optional,
 * zero_point: Q optional) -> (out), with the shapes of conv. Padding holds x_zero_point, and so
 * adds nothing. */
FR_OP(qlinear_conv, FR_QLINEAR_CONV_ATTRS_SIZE);

/* (x: T) -> (out: T). As max_pool, but a window with no position inside x gives the lowest T. */
FR_OP(qlinear_max_pool, FR_POOL_ATTRS_SIZE);

#endif /* FERRULE_KERNELS_QLINEAR_KERNEL_H */
