/* Normalization, for a real float T:
 * out = (x - mean) / sqrt(variance + eps) * weight + bias, with the shape of x. */
#ifndef FERRULE_KERNELS_NORM_KERNEL_H
#define FERRULE_KERNELS_NORM_KERNEL_H

#include <ferrule/extension.h>

typedef struct FrLayerNormAttrs {
  uint32_t struct_size;
  double eps;
} FrLayerNormAttrs;
#define FR_LAYER_NORM_ATTRS_SIZE FR_SIZE_THROUGH(FrLayerNormAttrs, eps)

/* (x: T, weight: T optional, bias: T optional) -> (out: T). x is (..., C), and weight and bias are
 * (C). The mean and the biased variance are those of x along its last axis. */
FR_OP(layer_norm, FR_LAYER_NORM_ATTRS_SIZE);

typedef struct FrRmsNormAttrs {
  uint32_t struct_size;
  double eps;
} FrRmsNormAttrs;
#define FR_RMS_NORM_ATTRS_SIZE FR_SIZE_THROUGH(FrRmsNormAttrs, eps)

/* (x: T, weight: T optional) -> (out: T). x is (..., C), and weight is (C). The mean is taken to be
 * 0, so the variance is the mean of the squares of x along its last axis. */
FR_OP(rms_norm, FR_RMS_NORM_ATTRS_SIZE);

typedef struct FrGroupNormAttrs {
  uint32_t struct_size;
  int64_t groups; /* It divides C. */
  double eps;
} FrGroupNormAttrs;
#define FR_GROUP_NORM_ATTRS_SIZE FR_SIZE_THROUGH(FrGroupNormAttrs, eps)

/* (x: T, weight: T optional, bias: T optional) -> (out: T). x is (N, C, ...), and weight and bias
 * are (C). Each of the N samples is cut into groups of consecutive channels. The mean and the
 * biased variance are those of all the elements in a group. */
FR_OP(group_norm, FR_GROUP_NORM_ATTRS_SIZE);

typedef struct FrBatchNormAttrs {
  uint32_t struct_size;
  double eps;
} FrBatchNormAttrs;
#define FR_BATCH_NORM_ATTRS_SIZE FR_SIZE_THROUGH(FrBatchNormAttrs, eps)

/* (x: T, mean: T, variance: T, weight: T optional, bias: T optional) -> (out: T).
 * x is (N, C, ...), and the others are (C). */
FR_OP(batch_norm, FR_BATCH_NORM_ATTRS_SIZE);

#endif /* FERRULE_KERNELS_NORM_KERNEL_H */
