#include "runtime/tensor/op_call.h"

#include "runtime/device/device.h"

namespace ferrule {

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

DType default_float_for(const OpCall& call) { return device_of(call).plugin().default_float(); }

}  // namespace ferrule
