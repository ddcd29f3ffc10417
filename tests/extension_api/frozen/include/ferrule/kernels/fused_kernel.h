/* Ops that stand for several others, for a real float T. The compiler makes them, and only for a
 * device whose kernels or engine take them. NaN spreads as it would through the separate ops. */
#ifndef FERRULE_KERNELS_FUSED_KERNEL_H
#define FERRULE_KERNELS_FUSED_KERNEL_H

#include <ferrule/extension.h>

/* Each is the op of that name, and `activation` never holds another value. Decline one that you do
 * not have, in `supports` or `claims`. */
#define FR_ACTIVATION_NONE 0
#define FR_ACTIVATION_RELU 1
#define FR_ACTIVATION_GELU 2
#define FR_ACTIVATION_SIGMOID 3
#define FR_ACTIVATION_TANH 4

typedef struct FrFusedConvAttrs {
  uint32_t struct_size;
  int64_t stride[3]; /* These five are as in conv_kernel.h, or in conv_transpose_kernel.h. */
  int64_t dilation[3];
  int64_t pad_before[3];
  int64_t pad_after[3];
  int64_t groups;
  int64_t activation;
} FrFusedConvAttrs;
#define FR_FUSED_CONV_ATTRS_SIZE FR_SIZE_THROUGH(FrFusedConvAttrs, activation)

/* (x: T, w: T, bias: T optional, residual: T optional) -> (out: T). residual has the shape of out.
 * out = activation(conv(x, w, bias) + residual), or the same with conv_transpose. */
FR_OP(fused_conv, FR_FUSED_CONV_ATTRS_SIZE);
FR_OP(fused_conv_transpose, FR_FUSED_CONV_ATTRS_SIZE);

typedef struct FrFusedMatmulAttrs {
  uint32_t struct_size;
  int64_t activation;
} FrFusedMatmulAttrs;
#define FR_FUSED_MATMUL_ATTRS_SIZE FR_SIZE_THROUGH(FrFusedMatmulAttrs, activation)

/* (a: T, b: T, bias: T optional, residual: T optional) -> (out: T). a is (M, K), b is (K, N), bias
 * is (N), and residual and out are (M, N). out = activation(a b + bias + residual). */
FR_OP(fused_matmul, FR_FUSED_MATMUL_ATTRS_SIZE);

typedef struct FrAttentionAttrs {
  uint32_t struct_size;
  double scale;
} FrAttentionAttrs;
#define FR_ATTENTION_ATTRS_SIZE FR_SIZE_THROUGH(FrAttentionAttrs, scale)

/* (q: T, k: T, v: T, bias: T optional, keep: bool optional) -> (out: T). With the same leading axes
 * in all, q is (..., L, E), k is (..., S, E), v is (..., S, V), bias and keep are (..., L, S), and
 * out is (..., L, V). With softmax along the last axis, as in softmax_kernel.h,
 *   out = softmax(where(keep, q k^T * scale, -infinity) + bias) v. */
FR_OP(attention, FR_ATTENTION_ATTRS_SIZE);

#endif /* FERRULE_KERNELS_FUSED_KERNEL_H */
