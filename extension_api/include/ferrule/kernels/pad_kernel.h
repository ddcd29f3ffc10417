/* Padding, for any T. */
#ifndef FERRULE_KERNELS_PAD_KERNEL_H
#define FERRULE_KERNELS_PAD_KERNEL_H

#include <ferrule/extension.h>

/* What lies outside an axis that holds a b c. Each pattern goes on for any width. */
#define FR_PAD_CONSTANT 0 /* v v | a b c | v v */
#define FR_PAD_EDGE 1     /* a a | a b c | c c */
#define FR_PAD_REFLECT 2  /* c b | a b c | b a, and as FR_PAD_EDGE on an axis of length 1 */
#define FR_PAD_WRAP 3     /* b c | a b c | a b */

typedef struct FrPadAttrs {
  uint32_t struct_size;
  int64_t mode;      /* An FR_PAD_* value. */
  int64_t before[8]; /* An entry for each axis, outermost first, then zeros. None is negative. */
  int64_t after[8];
} FrPadAttrs;
#define FR_PAD_ATTRS_SIZE FR_SIZE_THROUGH(FrPadAttrs, after)

/* (x: T, value: T optional) -> (out: T). x has at most 8 axes, and out is longer on each by
 * before + after. value has rank 0, comes only with FR_PAD_CONSTANT, and is 0 if absent. */
FR_OP(pad, FR_PAD_ATTRS_SIZE);

#endif /* FERRULE_KERNELS_PAD_KERNEL_H */
