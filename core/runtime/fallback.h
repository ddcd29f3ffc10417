// Running an op on the host for a device that cannot.
#pragma once

#include "runtime/op.h"

namespace ferrule {

// Leaves the results in `outputs`, on the device. An output that has storage is written in place.
void fall_back(Device& device, const Request& request, DType dtype, Tensors& outputs);

}  // namespace ferrule
