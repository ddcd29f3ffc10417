// What dispatch is to eager tensors: it infers each op's outputs, converts its inputs, and hands
// the op to the front end, which adds it to a graph. Nothing here touches a device.
#pragma once

#include <vector>

#include "runtime/dispatch/builtins.h"
#include "runtime/symbolic/sym_tensor.h"

namespace ferrule {

// An attribute whose value is symbolic. The call's Attrs hold its example. Only an op with no
// inputs may have one, since inference reads the attributes of the others as plain integers.
struct SymAttr {
  const AttrField* field;  // Of one int64_t or double.
  SymInt value;
};
using SymAttrs = std::vector<SymAttr>;

// A number as the fill op takes it.
struct SymScalar {
  Scalar example;
  SymInt value = 0;  // If this is not a constant, the number is that integer.
};

class Tracer {
 public:
  explicit Tracer(std::vector<BasicInferFn<SymTensor>> inference)
      : inference_(std::move(inference)) {}
  virtual ~Tracer() = default;

  // Each of these is the traced form of the eager function with its name.
  SymTensors dispatch(SymOpCall call, const SymAttrs& symbolic_attrs = {});
  SymTensor empty(const SymDims& shape, DType dtype, Device& device);
  SymTensor cast(const SymTensor& tensor, DType dtype);
  SymTensor contiguous_copy(const SymTensor& tensor);
  void fill(const SymTensor& target, const SymScalar& scalar);
  SymTensor scalar_tensor(const SymScalar& scalar, DType dtype, Device& device);
  void transfer(const SymTensor& source, const SymTensor& target);
  SymTensor copy_to_device(const SymTensor& tensor, Device& device);

 private:
  // Adds an op to this thread's trace. The inputs are promoted and broadcast, and the outputs are
  // placeholders or else the call's `out`.
  virtual void record(const SymOpCall& call, const SymAttrs& symbolic_attrs,
                      const SymTensors& outputs) = 0;

  std::vector<BasicInferFn<SymTensor>> inference_;  // By Op::id.
};

}  // namespace ferrule
