// Launching the kernel of device/elementwise.h.
#pragma once

#include "funcs/dtypes.h"
#include "funcs/launch.h"

namespace ferrule::cuda {

// The launch configuration of an elementwise Body over a loop nest.
class Elementwise {
 public:
  Elementwise(const LoopNest& nest, const gpu::Scalars& scalars = {});

  // The compiled kernel, which also serves any nest with the same shape, strides and dtypes.
  ModulePtr module(FrDevice& device, std::string_view body,
                   std::string_view definitions = {}) const;

  void launch(const FrCall& call, const ModulePtr& module) const;
  void launch(const FrCall& call, std::string_view body) const {
    launch(call, module(*call.device, body));
  }

 private:
  IndexSpace space_;
  size_t tensor_count_;
  int64_t width_ = 16;
  int64_t threads_;
  Arguments arguments_;
};

// out = op(inputs...), where `op` is one of device/ops.h.
void apply(const FrCall& call, std::string_view op, const FrTensor& out,
           std::span<const FrTensor* const> inputs);

// Between any layouts of one shape and dtype.
void copy(const FrCall& call, const FrTensor& source, const FrTensor& target);

}  // namespace ferrule::cuda
