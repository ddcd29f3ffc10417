#include "funcs/window.h"

Window make_window(const View* x, const View* out, const int64_t* shape, const int64_t* stride,
                   const int64_t* dilation, const int64_t* pad_before) {
  Window window = {.rank = x->rank - 2,
                   .sources = 1,
                   .positions = 1,
                   .taps = 1,
                   .x_shape = x->shape + 2,
                   .out_shape = out->shape + 2,
                   .shape = shape,
                   .stride = stride,
                   .dilation = dilation,
                   .pad_before = pad_before};
  for (int32_t axis = 0; axis < window.rank; ++axis) {
    window.sources *= window.x_shape[axis];
    window.positions *= window.out_shape[axis];
    window.taps *= shape[axis];
  }
  return window;
}

int64_t window_source(const Window* window, int64_t position, int64_t tap) {
  int64_t source = 0;
  int64_t step = 1;
  for (int32_t axis = window->rank - 1; axis >= 0; --axis) {
    const int64_t at = position % window->out_shape[axis] * window->stride[axis] +
                       tap % window->shape[axis] * window->dilation[axis] -
                       window->pad_before[axis];
    if (at < 0 || at >= window->x_shape[axis]) return -1;
    source += at * step;
    step *= window->x_shape[axis];
    position /= window->out_shape[axis];
    tap /= window->shape[axis];
  }
  return source;
}
