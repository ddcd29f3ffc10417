/* Ops that make a tensor from attributes alone. */
#ifndef FERRULE_KERNELS_CREATION_KERNEL_H
#define FERRULE_KERNELS_CREATION_KERNEL_H

#include <ferrule/extension.h>

typedef struct FrFillAttrs {
  uint32_t struct_size;
  int64_t integer; /* The value if T is bool or an integer. A uint64 has these same bits. */
  double real;     /* The value otherwise, to be rounded to T. */
  double imag;
} FrFillAttrs;
#define FR_FILL_ATTRS_SIZE FR_SIZE_THROUGH(FrFillAttrs, imag)

/* () -> (out: T). Sets every element to the value. */
FR_PRIMITIVE(fill, FR_FILL_ATTRS_SIZE);

typedef struct FrArangeAttrs {
  uint32_t struct_size;
  int64_t start;
  int64_t step;
} FrArangeAttrs;
#define FR_ARANGE_ATTRS_SIZE FR_SIZE_THROUGH(FrArangeAttrs, step)

/* () -> (out: T), of rank 1, for an integer or real T.
 * out[i] = start + i * step, computed in wrapping int64 and then cast to T. */
FR_PRIMITIVE(arange, FR_ARANGE_ATTRS_SIZE);

#endif /* FERRULE_KERNELS_CREATION_KERNEL_H */
