/* The sliding window of a convolution or a pooling, over the 1 to 3 spatial axes of one channel.
 * Elements of x, of the output and of the window are each numbered in row-major order. */
#ifndef NPU_WINDOW_H
#define NPU_WINDOW_H

#include "funcs/view.h"

typedef struct Window {
  int32_t rank;
  int64_t sources, positions, taps; /* How many elements x, the output and the window have. */
  const int64_t *x_shape, *out_shape, *shape, *stride, *dilation, *pad_before;
} Window;

/* The result points into its arguments. */
Window make_window(const View* x, const View* out, const int64_t* shape, const int64_t* stride,
                   const int64_t* dilation, const int64_t* pad_before);

/* The element of x under one tap of the window at an output position, or -1 in the padding. */
int64_t window_source(const Window* window, int64_t position, int64_t tap);

#endif
