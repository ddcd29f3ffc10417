// Running an op on the host for a device that cannot.
#pragma once

#include "runtime/dispatch/fallback_cause.h"
#include "runtime/tensor/op_call.h"

namespace ferrule {

// Call before fall_back. Throws if the policy forbids fallback, or if the device is unusable.
void check_fallback_allowed(Device& device, const FallbackCause& cause);

// Runs the op on the host and writes the outputs, allocating those that have no storage. The inputs
// are already promoted and broadcast, and `dtype` is the op's.
void fall_back(Device& device, const OpCall& call, const FallbackCause& cause, DType dtype,
               Tensors& outputs);

}  // namespace ferrule
