#include "runtime/tensor/op_call.h"

#include "runtime/device/device.h"

namespace ferrule {

InferContext::InferContext(const OpCall& call) : call_(call) {
  try {
    call.op.infer(*this);
  } catch (const Error& error) {
    fail(error.kind(), call.op.name, ": ", error.what());
  }
}

const Tensor& InferContext::input(size_t index) const {
  FR_CHECK(call_.inputs[index], kDType, "argument ", index + 1, " must be an array, not None");
  return *call_.inputs[index];
}

const Tensor& InferContext::out() const {
  FR_CHECK(call_.out, kArgument, "needs `out`, which gives the shape and dtype to make");
  return *call_.out;
}

DType InferContext::default_float() const { return device_of(call_).plugin().default_float(); }

void InferContext::convert(size_t index, DType to, const Dims& shape) {
  const Tensor& tensor = input(index);
  if (tensor.dtype != to || tensor.shape != shape) conversions.push_back({index, to, shape});
}

Device& device_of(const OpCall& call) {
  Device* device = call.out != nullptr ? &call.out->device() : nullptr;
  for (const Tensor* input : call.inputs) {
    if (input == nullptr) continue;
    if (device == nullptr) device = &input->device();
    FR_CHECK(device == &input->device(), kArgument, call.op.name,
             ": the arrays are on different devices, ", device->name(), " and ",
             input->device().name(), "; move one with to_device");
  }
  FR_CHECK(device, kDType, call.op.name, ": needs an array");
  return *device;
}

}  // namespace ferrule
