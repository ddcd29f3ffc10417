// One call of an op on eager tensors, and the checks that any call must pass.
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

[[noreturn]] void refuse_mixed_devices(const Op& op, const Device& first, const Device& second);

// The device of the call's tensors, which must all be on one.
template <class T>
Device& device_of(const BasicOpCall<T>& call) {
  Device* device = call.out != nullptr ? &call.out->device() : nullptr;
  for (const T* input : call.inputs) {
    if (input == nullptr) continue;
    if (device == nullptr) device = &input->device();
    if (device != &input->device()) refuse_mixed_devices(call.op, *device, input->device());
  }
  FR_CHECK(device, kDType, call.op.name, ": needs an array");
  return *device;
}

// Makes the call's `out` its one output, which inference has described, or throws if it cannot be.
template <class T>
void use_out_argument(const BasicOpCall<T>& call, SmallVector<T, 1>& outputs) {
  const char* name = call.op.name;
  const T& out = *call.out;
  T& result = outputs[0];
  FR_CHECK(outputs.size() == 1, kArgument, name, ": has several results, so takes no `out`");
  FR_CHECK(result.dtype == out.dtype, kDType, name, ": cannot write a result of ", result.dtype,
           " into an array of ", out.dtype);
  FR_CHECK(result.shape == out.shape, kArgument, name, ": cannot write a result of shape ",
           result.shape, " into an array of shape ", out.shape);
  FR_CHECK(!out.storage->read_only, kArgument, name, ": the array is read-only");
  for (size_t axis = 0; axis < out.rank(); ++axis) {
    FR_CHECK(out.strides[axis] != 0 || out.shape[axis] <= 1 || out.numel() == 0, kArgument, name,
             ": cannot write to a broadcast array, whose elements share memory; copy it first");
  }
  result = out;
}

// The dtype that Python floats, and integers in a float op, become on the call's device.
DType default_float_for(const OpCall& call);

}  // namespace ferrule
