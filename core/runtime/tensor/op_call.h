// One call of an op, and the inference of its output shapes and dtypes.
#pragma once

#include <optional>

#include "runtime/base/op.h"
#include "runtime/tensor/tensor.h"

namespace ferrule {

using Operands = SmallVector<const Tensor*, 5>;

// One use of an op.
struct OpCall {
  const Op& op;
  Operands inputs;  // Null for an optional input that is absent.
  const Attrs& attrs = kNoAttrs;
  // Where to write the result. Ops that are told what to make, such as fill and cast, require it.
  const Tensor* out = nullptr;
};

// A rule reads the call from here, and writes its findings here.
class InferContext {
 public:
  // An input that must be cast or broadcast before the kernel sees it.
  struct Conversion {
    size_t input;
    DType dtype;
    Dims shape;
  };

  // Runs the op's rule. Its errors gain the op's name.
  explicit InferContext(const OpCall& call);

  const OpCall& call() const { return call_; }
  size_t input_count() const { return call_.inputs.size(); }
  const Tensor* optional_input(size_t index) const { return call_.inputs[index]; }
  const Tensor& input(size_t index) const;
  const Tensor& out() const;

  template <class Struct>
  const Struct& attrs() const {
    return call_.attrs.as<Struct>();
  }

  // The dtype of the floats that Python and integers turn into on this device.
  DType default_float() const;

  void convert(size_t index, DType to, const Dims& shape);
  void returns(const Dims& shape, DType of) { outputs.emplace_back(shape, of); }

  DTypeSet dtypes() const { return set_of(dtype) | other_dtypes; }

  DType dtype = DType::kBool;  // The T of the kernel's header.
  DTypeSet other_dtypes = 0;   // Any more that the kernel must declare.
  SmallVector<Conversion, 2> conversions;
  Tensors outputs;  // Without storage.

  // The first so many inputs may be the output itself, for a kernel that declares FR_IN_PLACE.
  size_t in_place_inputs = 0;

  // Kernels never see an empty tensor. If an input is empty and the output is not, the output is
  // filled with this or, failing that, copied from the first input.
  std::optional<int64_t> value_if_empty;

 private:
  const OpCall& call_;
};

// Visits the inputs that are present, and then the outputs that have storage.
template <class OnInput, class OnOutput>
void for_each_tensor(const OpCall& call, const Tensors& outputs, OnInput on_input,
                     OnOutput on_output) {
  for (const Tensor* input : call.inputs) {
    if (input != nullptr) on_input(*input);
  }
  for (const Tensor& output : outputs) {
    if (output.storage) on_output(output);
  }
}

// The device of the call's tensors, which must all be on one.
Device& device_of(const OpCall& call);

}  // namespace ferrule
