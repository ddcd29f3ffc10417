#include "runtime/tensor/op_call.h"

#include "runtime/device/device.h"

namespace ferrule {

void refuse_mixed_devices(const Op& op, const Device& first, const Device& second) {
  fail(ErrorKind::kArgument, op.name, ": the arrays are on different devices, ", first.name(),
       " and ", second.name(), "; move one with to_device");
}

DType default_float_for(const OpCall& call) { return device_of(call).plugin().default_float(); }

}  // namespace ferrule
