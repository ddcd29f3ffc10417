// One call of an op on eager tensors.
#pragma once

#include "runtime/tensor/infer_context.h"
#include "runtime/tensor/tensor.h"

namespace ferrule {

using Operands = BasicOperands<Tensor>;
using OpCall = BasicOpCall<Tensor>;
using InferContext = BasicInferContext<Tensor>;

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

// The dtype that Python floats, and integers in a float op, become on the call's device.
DType default_float_for(const OpCall& call);

}  // namespace ferrule
