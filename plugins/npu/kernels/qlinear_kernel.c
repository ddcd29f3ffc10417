/* The int8 unit: a product, a convolution and a max pooling. None declares strided tensors, so all
 * their operands are contiguous. */
#include <ferrule/kernels/qlinear_kernel.h>
#include <string.h>

#include "funcs/dtypes.h"
#include "funcs/quantization.h"
#include "funcs/window.h"

#define TILE 256

static int64_t min(int64_t a, int64_t b) { return a < b ? a : b; }

/* Adds (x[k] - x_zero_point) * (w[k, j] - w_zero_point[j]) to sums[j], for `width` columns. `x_at`
 * is where the row of x starts, and `w_at` where the matrix of w does. */
static void multiply_tile(const View* views, int64_t x_at, int64_t w_at, int64_t first,
                          int64_t width, uint32_t* sums) {
  const View* w = &views[Q_W];
  const int64_t depth = w->shape[w->rank - 2];
  const int64_t columns = w->shape[w->rank - 1];
  for (int64_t k = 0; k < depth; ++k) {
    const int32_t x = code_at(&views[Q_X], x_at + k) - code_at(&views[Q_X_ZERO_POINT], 0);
    for (int64_t j = 0; j < width; ++j) {
      const int32_t weight = code_at(w, w_at + k * columns + first + j);
      sums[j] += (uint32_t)(x * (weight - code_at(&views[Q_W_ZERO_POINT], first + j)));
    }
  }
}

static void qlinear_matmul(Job* job) {
  FrQlinearMatmulAttrs attrs;
  memcpy(&attrs, job->attrs, sizeof attrs);
  const View* x = &job->views[Q_X];
  const int64_t rows = x->shape[x->rank - 2];
  const int64_t depth = x->shape[x->rank - 1];
  const int64_t columns = job->views[Q_W].shape[x->rank - 1];
  int64_t batch = 1;
  for (int32_t axis = 0; axis < x->rank - 2; ++axis) batch *= x->shape[axis];

  for (int64_t row = 0; row < batch * rows; ++row) {
    for (int64_t first = 0; first < columns; first += TILE) {
      const int64_t width = min(columns - first, TILE);
      uint32_t sums[TILE] = {0};
      multiply_tile(job->views, row * depth, row / rows * depth * columns, first, width, sums);
      for (int64_t j = 0; j < width; ++j) {
        store_sum(job, row * columns + first + j, first + j, sums[j], attrs.relu);
      }
    }
  }
}

/* One filter over the window at one position. `x_at` is where the group's channels start in x. */
static uint32_t convolve(const View* views, const Window* window, int64_t x_at, int64_t filter,
                         int64_t position) {
  const int64_t channels = views[Q_W].shape[1];
  const int32_t x_zero_point = code_at(&views[Q_X_ZERO_POINT], 0);
  const int32_t w_zero_point = code_at(&views[Q_W_ZERO_POINT], filter);
  uint32_t sum = 0;
  for (int64_t tap = 0; tap < window->taps; ++tap) {
    const int64_t source = window_source(window, position, tap);
    if (source < 0) continue; /* Padding holds the zero point, and so adds nothing. */
    for (int64_t c = 0; c < channels; ++c) {
      const int32_t x = code_at(&views[Q_X], x_at + c * window->sources + source);
      const int32_t w = code_at(&views[Q_W], (filter * channels + c) * window->taps + tap);
      sum += (uint32_t)((x - x_zero_point) * (w - w_zero_point));
    }
  }
  return sum;
}

static void qlinear_conv(Job* job) {
  FrQlinearConvAttrs attrs;
  memcpy(&attrs, job->attrs, sizeof attrs);
  const View* x = &job->views[Q_X];
  const View* w = &job->views[Q_W];
  const Window window = make_window(x, &job->views[Q_OUT], w->shape + 2, attrs.stride,
                                    attrs.dilation, attrs.pad_before);
  const int64_t filters = w->shape[0];
  for (int64_t plane = 0; plane < x->shape[0] * filters; ++plane) {
    const int64_t filter = plane % filters;
    const int64_t group = filter / (filters / attrs.groups);
    const int64_t x_at = (plane / filters * x->shape[1] + group * w->shape[1]) * window.sources;
    for (int64_t position = 0; position < window.positions; ++position) {
      const uint32_t sum = convolve(job->views, &window, x_at, filter, position);
      store_sum(job, plane * window.positions + position, filter, sum, attrs.relu);
    }
  }
}

static void qlinear_max_pool(Job* job) {
  FrPoolAttrs attrs;
  memcpy(&attrs, job->attrs, sizeof attrs);
  const View* x = &job->views[Q_X];
  const View* out = &job->views[Q_OUT];
  const Window window =
      make_window(x, out, attrs.window, attrs.stride, attrs.dilation, attrs.pad_before);
  for (int64_t i = 0; i < x->shape[0] * x->shape[1] * window.positions; ++i) {
    int32_t largest = x->dtype == FR_INT8 ? INT8_MIN : 0;
    for (int64_t tap = 0; tap < window.taps; ++tap) {
      const int64_t source = window_source(&window, i % window.positions, tap);
      if (source < 0) continue;
      const int32_t code = code_at(x, i / window.positions * window.sources + source);
      if (code > largest) largest = code;
    }
    ((uint8_t*)out->data)[i] = (uint8_t)largest;
  }
}

FrCode fr_qlinear_matmul_kernel(const FrCall* call, FrError* error) {
  return npu_launch(call, qlinear_matmul, NULL, error);
}

FrCode fr_qlinear_conv_kernel(const FrCall* call, FrError* error) {
  return npu_launch(call, qlinear_conv, NULL, error);
}

FrCode fr_qlinear_max_pool_kernel(const FrCall* call, FrError* error) {
  return npu_launch(call, qlinear_max_pool, NULL, error);
}

FR_REGISTER_KERNELS(qlinear, registry) {
  FR_ADD_KERNEL(registry, qlinear_matmul, BYTES, 0);
  FR_ADD_KERNEL(registry, qlinear_conv, BYTES, 0);
  FR_ADD_KERNEL(registry, qlinear_max_pool, BYTES, 0);
}
