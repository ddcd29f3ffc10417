#include <ferrule/kernels/conv_kernel.h>

#include <algorithm>
#include <span>
#include <vector>

#include "funcs/base/dtypes.h"
#include "funcs/base/parallel.h"
#include "funcs/base/simd.h"
#include "funcs/base/tensor.h"
#include "funcs/blas/gemm.h"
#include "funcs/nn/conv_algorithm.h"
#include "funcs/nn/convolution.h"
#include "funcs/nn/nchw_convolution.h"
#include "funcs/nn/nhwc_convolution.h"
#include "funcs/nn/window.h"

namespace ferrule::cpu {
namespace {

// Copies what each tap reads of one channel into a row of `columns`. It leaves the padding
// unwritten.
template <class T>
void im2col(Matrix<T> columns, const T* image, std::span<const WindowRun> runs, int64_t stride) {
  with_simd<T>([=] {
    for (const WindowRun& run : runs) {
      T* to = &columns(run.tap, run.position);
      const T* from = image + run.pixel;
      for_each_step(run.length, stride, [=](int64_t i, int64_t pixel) { to[i] = from[pixel]; });
    }
  });
}

// Sets an image's output to w * columns + bias, at the positions from `first` on.
template <class T>
void multiply_columns(const FrCall& call, const Convolution& conv, int64_t image, int64_t first,
                      const Matrix<const T>& columns) {
  const int64_t positions = conv.window.positions();
  const int64_t depth = columns.rows;
  const int64_t channel = image % conv.groups * conv.out_channels;
  T* planes = data<T>(*call.outputs[0]) + (image * conv.out_channels * positions);
  const Matrix<T> out = {planes + first, conv.out_channels, columns.columns, positions};
  const T* bias = optional_input<T>(call, 2);
  for (int64_t m = 0; bias != nullptr && m < out.rows; ++m) {
    std::fill_n(&out(m, 0), out.columns, bias[channel + m]);
  }
  gemm<T>({.a = {data<T>(*call.inputs[1]) + (channel * depth), out.rows, depth, depth},
           .b = columns,
           .c = out,
           .accumulate = bias != nullptr});
}

// out = w * im2col(x) + bias, at `count` positions from `first`, for images [begin, end). Each
// group of channels counts as an image of its own.
template <class T>
void compute_positions(const FrCall& call, const Convolution& conv, int64_t first, int64_t count,
                       int64_t begin, int64_t end) {
  const Window& window = conv.window;
  const int64_t taps = window.taps();
  const int64_t depth = conv.in_channels * taps;
  const std::vector<WindowRun> runs = window_runs(window, first, first + count);
  std::vector<T> storage(depth * count);
  const Matrix<T> columns = {storage.data(), depth, count, count};

  for (int64_t image = begin; image < end; ++image) {
    const T* x = data<T>(*call.inputs[0]) + (image * conv.in_channels * window.pixels());
    for (int64_t c = 0; c < conv.in_channels; ++c) {
      im2col(columns.row_range(c * taps, taps), x + (c * window.pixels()), runs,
             window.axes[2].stride);
    }
    multiply_columns<T>(call, conv, image, first, {storage.data(), depth, count, count});
  }
}

template <class T>
void convolve_by_gemm(const FrCall& call, const Convolution& conv) {
  const int64_t positions = conv.window.positions();
  const int64_t depth = conv.in_channels * conv.window.taps();
  const int64_t width = im2col_block_size(depth, positions);
  const int64_t work = gemm_cost(conv.out_channels, width, depth) + (depth * width);
  const auto compute = [&](int64_t block, int64_t begin, int64_t end) {
    const int64_t first = block * width;
    compute_positions<T>(call, conv, first, std::min(width, positions - first), begin, end);
  };
  parallel_for_2d(ceil_div(positions, width), conv.batch * conv.groups, work, compute);
}

// The image is its own im2col matrix.
template <class T>
void convolve_pointwise(const FrCall& call, const Convolution& conv) {
  const int64_t pixels = conv.window.pixels();
  const int64_t work = gemm_cost(conv.out_channels, pixels, conv.in_channels);
  parallel_for_gemms(conv.batch * conv.groups, work, [&](int64_t begin, int64_t end) {
    for (int64_t image = begin; image < end; ++image) {
      const T* x = data<T>(*call.inputs[0]) + (image * conv.in_channels * pixels);
      multiply_columns<T>(call, conv, image, 0, {x, conv.in_channels, pixels, pixels});
    }
  });
}

template <class T>
void convolve(const FrCall& call) {
  const Convolution conv(call, attrs_of<FrConvAttrs>(call), /*is_transposed=*/false);
  const ConvAlgorithm algorithm = choose_kernel_algorithm<T>(conv);
  if (algorithm == ConvAlgorithm::kNchw) return convolve_nchw<T>(call, conv);
  if (algorithm == ConvAlgorithm::kNhwc) return convolve_as_nhwc<T>(call, conv);
  if (conv.window.is_pointwise()) return convolve_pointwise<T>(call, conv);
  convolve_by_gemm<T>(call, conv);
}

}  // namespace

extern "C" FrCode fr_conv_kernel(const FrCall* call, FrError* error) {
  return dispatch_kernel<Reals>(call, error, [&]<class T>() { convolve<T>(*call); });
}

FR_REGISTER_KERNELS(conv, registry) { FR_ADD_KERNEL(registry, conv, Reals::dtypes(), 0); }

}  // namespace ferrule::cpu
