#include <ferrule/kernels/conv_transpose_kernel.h>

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

constexpr int64_t kCol2imRows = 512;

// Adds each row of `columns` to the pixels of `image` that its tap reaches.
template <class T>
void col2im(T* image, Matrix<T> columns, std::span<const WindowRun> runs, int64_t stride) {
  with_simd<T>([=] {
    for (const WindowRun& run : runs) {
      T* to = image + run.pixel;
      const T* from = &columns(run.tap, run.position);
      for_each_step(run.length, stride, [=](int64_t i, int64_t pixel) { to[pixel] += from[i]; });
    }
  });
}

// out = col2im(transposed(w) * x) + bias, for `count` output channels of one image, from `channel`
// on. Each group of channels counts as an image of its own.
template <class T>
void compute_channels(const FrCall& call, const Convolution& conv, int64_t image, int64_t channel,
                      int64_t count) {
  const Window& window = conv.window;
  const int64_t positions = window.positions();
  const int64_t taps = window.taps();
  const int64_t group = image % conv.groups;
  const int64_t plane = (image * conv.out_channels) + channel;

  T* out = data<T>(*call.outputs[0]) + (plane * window.pixels());
  const T* bias = optional_input<T>(call, 2);
  for (int64_t m = 0; m < count; ++m) {
    const T start = bias != nullptr ? bias[(group * conv.out_channels) + channel + m] : 0;
    std::fill_n(out + (m * window.pixels()), window.pixels(), start);
  }

  const int64_t w_columns = conv.out_channels * taps;
  const Matrix<const T> w = {data<T>(*call.inputs[1]) + (group * conv.in_channels * w_columns),
                             conv.in_channels, w_columns, w_columns};
  const Matrix<const T> x = {data<T>(*call.inputs[0]) + (image * conv.in_channels * positions),
                             conv.in_channels, positions, positions};
  const int64_t width = im2col_block_size(count * taps, positions);
  std::vector<T> storage(count * taps * width);
  for (int64_t first = 0; first < positions; first += width) {
    const Matrix<const T> block = x.column_range(first, width);
    const Matrix<T> columns = {storage.data(), count * taps, block.columns, block.columns};
    gemm<T>({w.column_range(channel * taps, count * taps).transposed(), block, columns});
    const std::vector<WindowRun> runs = window_runs(window, first, first + block.columns);
    for (int64_t m = 0; m < count; ++m) {
      col2im(out + (m * window.pixels()), columns.row_range(m * taps, taps), runs,
             window.axes[2].stride);
    }
  }
}

// Windows overlap in the output, so threads split it by channel.
template <class T>
void convolve_by_gemm(const FrCall& call, const Convolution& conv) {
  const int64_t taps = conv.window.taps();
  const int64_t step = ceil_div(kCol2imRows, taps);
  const int64_t positions = conv.window.positions();
  const int64_t work = gemm_cost(taps, positions, conv.in_channels) + (taps * positions);
  const auto compute = [&](int64_t image, int64_t begin, int64_t end) {
    for (int64_t channel = begin; channel < end; channel += step) {
      compute_channels<T>(call, conv, image, channel, std::min(step, end - channel));
    }
  };
  parallel_for_2d(conv.batch * conv.groups, conv.out_channels, work, compute);
}

template <class T>
void convolve(const FrCall& call) {
  const Convolution conv(call, attrs_of<FrConvTransposeAttrs>(call), /*is_transposed=*/true);
  const ConvAlgorithm algorithm = choose_kernel_algorithm<T>(conv);
  if (algorithm == ConvAlgorithm::kNchw) return convolve_nchw<T>(call, conv);
  if (algorithm == ConvAlgorithm::kNhwc) return convolve_as_nhwc<T>(call, conv);
  convolve_by_gemm<T>(call, conv);
}

}  // namespace

extern "C" FrCode fr_conv_transpose_kernel(const FrCall* call, FrError* error) {
  return dispatch_kernel<Reals>(call, error, [&]<class T>() { convolve<T>(*call); });
}

FR_REGISTER_KERNELS(conv_transpose, registry) {
  FR_ADD_KERNEL(registry, conv_transpose, Reals::dtypes(), 0);
}

}  // namespace ferrule::cpu
