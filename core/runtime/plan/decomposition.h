// Plans that compute an op from simpler ones, traced once per signature and kept in a bounded
// cache.
#pragma once

#include <memory>

#include "runtime/plan/plan.h"

namespace ferrule {

// Null if the op has no decomposition, or if any part of it would have to leave the device.
std::shared_ptr<const Plan> find_decomposition(Device& device, const OpCall& call,
                                               const Tensors& outputs);

}  // namespace ferrule
