// A convolution or transposed convolution, and the ways to compute one.
#pragma once

#include <ferrule/engine.h>

#include <cstdint>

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
  [[nodiscard]] ConvOperands<T> operands(const Frame& frame, const View& w) const {
    return {.x = frame.data<T>(x),
            .w = frame.data<T>(w),
            .bias = frame.data<T>(bias),
            .residual = frame.data<T>(residual),
            .out = frame.data<T>(out)};
  }
};

// Fewer multiplications for 3x3 windows.
bool suits_winograd(const FrGraph& graph, const Convolution& conv, const FrTensor& w);
void lower_winograd(Builder& builder, const ConvLayer& layer, const FrTensor& w);

}  // namespace ferrule::cpu::engine
