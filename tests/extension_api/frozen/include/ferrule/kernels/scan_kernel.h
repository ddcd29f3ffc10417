/* Running totals along an axis: (x: T) -> (out: T), of one shape, for any T but bool. */
#ifndef FERRULE_KERNELS_SCAN_KERNEL_H
#define FERRULE_KERNELS_SCAN_KERNEL_H

#include <ferrule/extension.h>

typedef struct FrScanAttrs {
  uint32_t struct_size;
  int64_t axis; /* From 0 to rank - 1. */
} FrScanAttrs;
#define FR_SCAN_ATTRS_SIZE FR_SIZE_THROUGH(FrScanAttrs, axis)

/* out[i] is the sum, or the product, of x[0] to x[i], in any order. Integers wrap. */
FR_OP(cumulative_sum, FR_SCAN_ATTRS_SIZE);
FR_OP(cumulative_prod, FR_SCAN_ATTRS_SIZE);

#endif /* FERRULE_KERNELS_SCAN_KERNEL_H */
