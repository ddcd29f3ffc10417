// Max and average pooling.
#pragma once

#include <ferrule/kernels/pool_kernel.h>

#include <cstdint>

#include "funcs/base/tensor.h"
#include "funcs/nn/window.h"

namespace ferrule::cpu {

struct Pooling {
  bool is_max;
  bool count_padding;
  int64_t batch;
  int64_t channels;
  Window window;

  // `call` is an FrCall or an FrNode.
  template <class Op>
  Pooling(const Op& call, bool takes_max)
      : is_max(takes_max),
        count_padding(attrs_of<FrPoolAttrs>(call).count_padding != 0),
        batch(call.inputs[0]->shape[0]),
        channels(call.inputs[0]->shape[1]),
        window(*call.inputs[0], *call.outputs[0], attrs_of<FrPoolAttrs>(call).window,
               attrs_of<FrPoolAttrs>(call)) {}

  // What an average divides the sum at this position by.
  [[nodiscard]] double divisor(int64_t position) const;

  // Pools contiguous NCHW tensors of a real T.
  template <class T>
  void run(T* out, const T* x) const;
};

}  // namespace ferrule::cpu
