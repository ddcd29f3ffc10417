/* Pooling over 1 to 3 spatial axes: (x: T) -> (out: T), for a real float T.
 *
 * x and out are (N, C, spatial...). The attribute arrays have an entry per spatial axis, outermost
 * first, then zeros. Along each axis, out[o] looks at the positions
 * o * stride + k * dilation - pad_before of x, for k from 0 to window - 1. */
#ifndef FERRULE_KERNELS_POOL_KERNEL_H
#define FERRULE_KERNELS_POOL_KERNEL_H

#include <ferrule/extension.h>

typedef struct FrPoolAttrs {
  uint32_t struct_size;
  int64_t window[3];
  int64_t stride[3];
  int64_t dilation[3];
  int64_t pad_before[3]; /* Padding is never negative. */
  int64_t pad_after[3];
  int64_t ceil_mode;     /* If 1, the last window may reach past pad_after. out is sized for it. */
  int64_t count_padding; /* For avg_pool. */
} FrPoolAttrs;
#define FR_POOL_ATTRS_SIZE FR_SIZE_THROUGH(FrPoolAttrs, count_padding)

/* The largest element at the positions inside x: NaN if any is NaN, -infinity if there is none. */
FR_OP(max_pool, FR_POOL_ATTRS_SIZE);

/* The sum at the positions inside x, divided by their number. If count_padding is 1, positions in
 * the padding add to that number, but those past pad_after do not. */
FR_OP(avg_pool, FR_POOL_ATTRS_SIZE);

#endif /* FERRULE_KERNELS_POOL_KERNEL_H */
