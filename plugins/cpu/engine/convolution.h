// A convolution or transposed convolution in an executable.
#pragma once

#include <ferrule/engine.h>

#include <cstdint>
#include <functional>

#include "engine/builder.h"
#include "funcs/nn/convolution.h"

namespace ferrule::cpu::engine {

// Everything but the weights, which each algorithm packs in its own way.
struct ConvLayer {
  Convolution conv;
  int64_t activation;
  View x;
  View bias;
  View residual;
  View out;

  template <class T>
  [[nodiscard]] ConvOperands<T> operands(const SlotTable& table, const T* w) const {
    return {.x = table.data<T>(x),
            .w = w,
            .bias = table.data<T>(bias),
            .residual = table.data<T>(residual),
            .out = table.data<T>(out)};
  }
};

// Calls `body` with the weights in row-major order, as T. They are copied if they have other
// strides, and widened if they are half floats.
template <class T>
void with_dense_weights(const FrTensor& w, const std::function<void(const T*)>& body);

// Winograd's algorithm, for 3x3 kernels on NHWC images.
bool suits_winograd(const FrGraph& graph, const Convolution& conv, const FrTensor& w);
void lower_winograd(Builder& builder, const ConvLayer& layer, const FrTensor& w);

}  // namespace ferrule::cpu::engine
