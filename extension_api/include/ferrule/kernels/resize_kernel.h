/* Nearest-neighbour and linear resizing. */
#ifndef FERRULE_KERNELS_RESIZE_KERNEL_H
#define FERRULE_KERNELS_RESIZE_KERNEL_H

#include <ferrule/extension.h>

/* The coordinate c in x of position o in out, on an axis that goes from length n to length m. It is
 * this exact fraction, clamped to [0, n - 1]. So compute it in integers, or ties will go astray. */
#define FR_RESIZE_HALF_PIXEL 0    /* ((2 o + 1) n - m) / (2 m) */
#define FR_RESIZE_ASYMMETRIC 1    /* o n / m */
#define FR_RESIZE_ALIGN_CORNERS 2 /* o (n - 1) / (m - 1), or 0 if m is 1 */

/* What is read at c. Linear takes a real float T, and the others take any T. With w = c - floor(c),
 * linear gives x[floor(c)] (1 - w) + x[min(floor(c) + 1, n - 1)] w, on one axis after another. */
#define FR_RESIZE_LINEAR 0
#define FR_RESIZE_FLOOR 1           /* x[floor(c)] */
#define FR_RESIZE_CEIL 2            /* x[ceil(c)] */
#define FR_RESIZE_ROUND_HALF_DOWN 3 /* x[ceil(c - 1/2)] */
#define FR_RESIZE_ROUND_HALF_UP 4   /* x[floor(c + 1/2)] */

typedef struct FrResizeAttrs {
  uint32_t struct_size;
  int64_t coordinates; /* From the first list. */
  int64_t mode;        /* From the second. */
} FrResizeAttrs;
#define FR_RESIZE_ATTRS_SIZE FR_SIZE_THROUGH(FrResizeAttrs, mode)

/* (x: T) -> (out: T), of one rank. Resizes each axis on which their lengths differ: most often the
 * last two of (N, C, H, W). On such an axis, n m is below 2 to the 60th. */
FR_OP(resize, FR_RESIZE_ATTRS_SIZE);

#endif /* FERRULE_KERNELS_RESIZE_KERNEL_H */
