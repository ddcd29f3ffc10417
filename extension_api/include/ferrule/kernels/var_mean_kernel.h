/* The variance and the mean, for a real float T. */
#ifndef FERRULE_KERNELS_VAR_MEAN_KERNEL_H
#define FERRULE_KERNELS_VAR_MEAN_KERNEL_H

#include <ferrule/extension.h>

typedef struct FrVarMeanAttrs {
  uint32_t struct_size;
  uint64_t axes;     /* Axis i is reduced if bit i is set. No bit need be. */
  double correction; /* 0 for the biased variance, and 1 for the unbiased. */
} FrVarMeanAttrs;
#define FR_VAR_MEAN_ATTRS_SIZE FR_SIZE_THROUGH(FrVarMeanAttrs, correction)

/* (x: T) -> (variance: T, mean: T). Both have the rank of x, with length 1 on each reduced axis.
 * Over n elements, variance = sum((x - mean)^2) / max(n - correction, 0). The sums must be as
 * accurate as those of the op sum. mean(x^2) - mean^2 is not, since it cancels. */
FR_OP(var_mean, FR_VAR_MEAN_ATTRS_SIZE);

#endif /* FERRULE_KERNELS_VAR_MEAN_KERNEL_H */
