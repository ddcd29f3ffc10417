// Running an op on the host for a device that cannot.
#pragma once

#include "runtime/tensor/op_call.h"

namespace ferrule {

// Comes before fall_back, and throws if the policy forbids it or the device is unusable.
void ask_to_fall_back(Device& device, const Op& op, DTypeSet dtypes);

// Runs the op on the host and writes the outputs, allocating those that have no storage. The inputs
// are converted already, and `dtype` is the op's.
void fall_back(Device& device, const OpCall& call, DType dtype, Tensors& outputs);

}  // namespace ferrule
