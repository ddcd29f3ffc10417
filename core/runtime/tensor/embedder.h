// The runtime's interface to the program that embeds it. The bindings implement it with Python.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "runtime/base/interpreter.h"
#include "runtime/tensor/op_call.h"

namespace ferrule {

// A call that was run on the host to check a device, and its outputs.
struct ReferenceCall {
  OpCall call;
  Tensors outputs;
};

class Embedder : public PythonInterpreter {
 public:
  // The device of the plugin that declares FR_HOST, opened if need be.
  virtual Device& host() = 0;

  // Called before each fallback. Throws to forbid it. `cause` is a sentence about the device.
  virtual void allow_fallback(const Op& op, Device& device, const std::string& cause) = 0;

  // Runs the op's decomposition, if it has one. `outputs` has the expected shapes and dtypes.
  virtual std::optional<Tensors> decompose(const OpCall& call, const Tensors& outputs) = 0;

  // In checking mode, throws if a launch's outputs differ from the reference's. All the tensors are
  // on the host. For an executable, `nodes` has the reference of each of its nodes.
  virtual void compare(Device& device, const Tensors& actual, const ReferenceCall& reference,
                       const std::vector<ReferenceCall>& nodes) = 0;

  // Computes into `out` an op for which the host's plugin has no kernel. False if it cannot either.
  virtual bool run_numpy_kernel(const OpCall& call, const Tensor& out) = 0;
};

// Called once, before anything else is used.
inline void set_embedder(Embedder& embedder) { set_interpreter(embedder); }

inline Embedder& embedder() {
  // set_embedder put it there.
  return static_cast<Embedder&>(interpreter());
}

}  // namespace ferrule
