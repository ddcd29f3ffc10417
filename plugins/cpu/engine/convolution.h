// A convolution or transposed convolution, and the ways to compute one.
#pragma once

#include <ferrule/engine.h>

#include <cstdint>

#include "engine/builder.h"
#include "funcs/nn/convolution.h"
#include "funcs/nn/epilogue.h"

namespace ferrule::cpu::engine {

// All but the weights, which each way packs as it likes. A channels-last image is a matrix with a
// row for each pixel of each item, and a column for each channel.
struct ConvLayer {
  Convolution conv;
  int64_t activation;
  View x;
  View bias;
  View residual;
  View out;

  template <class T>
  [[nodiscard]] Matrix<const T> input(const Frame& frame) const {
    const int64_t channels = conv.groups * conv.in_channels;
    return {frame.data<T>(x), conv.batch * conv.x_pixels(), channels, channels};
  }

  template <class T>
  [[nodiscard]] Matrix<T> output(const Frame& frame) const {
    const int64_t channels = conv.groups * conv.out_channels;
    return {frame.data<T>(out), conv.batch * conv.out_pixels(), channels, channels};
  }

  template <class T>
  [[nodiscard]] Epilogue<T> epilogue(const Frame& frame) const {
    const Matrix<T> image = output<T>(frame);
    return {.bias = {frame.data<T>(bias), image.rows, image.columns, 0},
            .residual = {frame.data<T>(residual), image.rows, image.columns, image.columns},
            .activation = activation};
  }
};

// Calls `body(elements)` with the elements of the weights in row-major order.
void with_row_major(const FrTensor& w, const std::function<void(const std::byte*)>& body);

// One packed product for each tap. It takes any layer, but is fast only with enough channels.
bool suits_direct(const Convolution& conv, FrDType dtype);
void lower_direct(Builder& builder, const ConvLayer& layer, const FrTensor& w);

// Fewer multiplications for 3x3 windows.
bool suits_winograd(const FrGraph& graph, const Convolution& conv, const FrTensor& w);
void lower_winograd(Builder& builder, const ConvLayer& layer, const FrTensor& w);

// For float32, and defined only in a build with oneDNN. The second returns false, having added
// nothing, where oneDNN has no fast way.
bool suits_onednn(const Convolution& conv, bool has_bias);
bool lower_onednn(Builder& builder, const ConvLayer& layer, const FrTensor& w);

// For a layer that suits_nchw, and whose images are row-major.
void lower_nchw(Builder& builder, const ConvLayer& layer, const FrTensor& w);

}  // namespace ferrule::cpu::engine
