// What dispatch needs from the plan layer above it, which implements these interfaces.
#pragma once

#include <memory>
#include <optional>

#include "runtime/dispatch/fallback_cause.h"
#include "runtime/plugin/kernel_table.h"
#include "runtime/tensor/op_call.h"

namespace ferrule {

// Records what dispatch would otherwise run. See DispatchMode::recorder.
class LaunchRecorder {
 public:
  virtual ~LaunchRecorder() = default;

  // `dtype` is the op's, for profiles.
  virtual void record_kernel(const Kernel& kernel, const OpCall& call, const Tensors& outputs,
                             DType dtype) = 0;
  virtual void record_fallback(const FallbackCause& cause, const OpCall& call,
                               const Tensors& outputs, DType dtype) = 0;
  virtual void record_transfer(const OpCall& call, const Tensor& target) = 0;
};

// An op's decomposition for one signature, as kernel launches on one device.
class Decomposition {
 public:
  virtual ~Decomposition() = default;

  virtual Tensors run(const Operands& inputs) const = 0;
};

struct DecompositionLookup {
  // Null if the op has none, or if some part of it would have to leave the device.
  std::shared_ptr<const Decomposition> decomposition;
  std::optional<KernelMiss> missing_part;  // The first part that would fall back.
};

using FindDecompositionFn = DecompositionLookup (*)(Device& device, const OpCall& call,
                                                    const Tensors& outputs);

// Called once, before any op is dispatched.
void set_decomposition_finder(FindDecompositionFn find);

}  // namespace ferrule
