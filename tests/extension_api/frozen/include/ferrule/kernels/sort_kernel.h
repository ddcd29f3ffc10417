/* Sorting and searching, for any T that is not complex.
 *
 * NaN comes after every number, and the two zeros are equal. */
#ifndef FERRULE_KERNELS_SORT_KERNEL_H
#define FERRULE_KERNELS_SORT_KERNEL_H

#include <ferrule/extension.h>

typedef struct FrSortAttrs {
  uint32_t struct_size;
  int64_t axis;       /* From 0 to rank - 1. */
  int64_t descending; /* 0 or 1. Either way, equal elements keep their order. */
} FrSortAttrs;
#define FR_SORT_ATTRS_SIZE FR_SIZE_THROUGH(FrSortAttrs, descending)

/* (x: T) -> (out: T), of one shape. */
FR_OP(sort, FR_SORT_ATTRS_SIZE);

/* (x: T) -> (out: int64), of one shape. Where on the axis each sorted element came from. */
FR_OP(argsort, FR_SORT_ATTRS_SIZE);

typedef struct FrSearchAttrs {
  uint32_t struct_size;
  int64_t after_equals; /* 0 or 1. */
} FrSearchAttrs;
#define FR_SEARCH_ATTRS_SIZE FR_SIZE_THROUGH(FrSearchAttrs, after_equals)

/* (sorted: T, values: T) -> (out: int64). sorted has rank 1, and out has the shape of values.
 * How many elements come before each value, counting equal ones if after_equals is 1. If sorted is
 * not in rising order, the result is any number from 0 to its length. */
FR_OP(searchsorted, FR_SEARCH_ATTRS_SIZE);

#endif /* FERRULE_KERNELS_SORT_KERNEL_H */
