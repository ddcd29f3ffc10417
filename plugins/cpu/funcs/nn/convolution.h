// The geometry and operands that all convolution algorithms share. window.h defines the terms.
#pragma once

#include <ferrule/extension.h>

#include <algorithm>
#include <cstdint>

#include "funcs/base/matrix.h"
#include "funcs/base/parallel.h"
#include "funcs/nn/epilogue.h"
#include "funcs/nn/window.h"

namespace ferrule::cpu {

// The images are contiguous, and all NCHW or all NHWC.
template <class T>
struct ConvOperands {
  const T* x;
  const T* w;
  const T* bias;      // May be null.
  const T* residual;  // May be null.
  T* out;
};

// The window slides over x in a convolution, and over the output in a transposed one.
struct Convolution {
  bool transposed;
  int64_t batch;
  int64_t groups;
  int64_t in_channels;   // Of one group.
  int64_t out_channels;  // Of one group.
  Window window;

  // `call` is an FrCall or an FrNode.
  template <class Op, class Attrs>
  Convolution(const Op& call, const Attrs& attrs, bool is_transposed)
      : transposed(is_transposed),
        batch(call.inputs[0]->shape[0]),
        groups(attrs.groups),
        in_channels(call.inputs[0]->shape[1] / groups),
        out_channels(call.outputs[0]->shape[1] / groups),
        window(transposed ? *call.outputs[0] : *call.inputs[0],
               transposed ? *call.inputs[0] : *call.outputs[0], call.inputs[1]->shape + 2, attrs) {}

  [[nodiscard]] int64_t x_pixels() const {
    return transposed ? window.positions() : window.pixels();
  }
  [[nodiscard]] int64_t out_pixels() const {
    return transposed ? window.pixels() : window.positions();
  }
  [[nodiscard]] int64_t x_count() const { return batch * groups * in_channels * x_pixels(); }
  [[nodiscard]] int64_t out_count() const { return batch * groups * out_channels * out_pixels(); }
  [[nodiscard]] int64_t weight_count() const {
    return groups * in_channels * out_channels * window.taps();
  }
  [[nodiscard]] double multiplications() const {
    return static_cast<double>(weight_count()) * static_cast<double>(batch * window.positions());
  }
  [[nodiscard]] bool is_depthwise() const { return in_channels == 1 && out_channels == 1; }

  // An NHWC image is a matrix with a row for each pixel of each batch item, and a column for each
  // channel.
  template <class T>
  [[nodiscard]] Matrix<const T> nhwc_input(const T* x) const {
    return {x, batch * x_pixels(), groups * in_channels, groups * in_channels};
  }
  template <class T>
  [[nodiscard]] Matrix<T> nhwc_output(T* out) const {
    return {out, batch * out_pixels(), groups * out_channels, groups * out_channels};
  }
  template <class T>
  [[nodiscard]] Epilogue<T> nhwc_epilogue(const ConvOperands<T>& operands,
                                          int64_t activation) const {
    return {.bias = {operands.bias, batch * out_pixels(), groups * out_channels, 0},
            .residual = nhwc_output(operands.residual),
            .activation = activation};
  }
};

// The im2col matrix has a row for each channel and tap, and a column for each position. This is how
// many of its columns to hold at once, so that they roughly fit in the L2 cache.
inline int64_t im2col_block_size(int64_t rows, int64_t positions) {
  constexpr int64_t kElements = 131072;
  constexpr int64_t kFewestColumns = 128;
  const int64_t most = std::clamp<int64_t>(kElements / rows, kFewestColumns, 4096);
  return even_chunk_size(positions, most);
}

}  // namespace ferrule::cpu
