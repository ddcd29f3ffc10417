// Running an op on the host for a device that cannot.
#pragma once

#include "runtime/op.h"

namespace ferrule {

// Leaves the results in `inferred.outputs`, on the device. An output that has storage is written in
// place.
void fall_back(Device& device, const Request& request, Inference& inferred);

}  // namespace ferrule
