// The one path that every op takes: its rule, then a kernel, a decomposition or fallback.
#pragma once

#include "runtime/op.h"
#include "runtime/profiler.h"

namespace ferrule {

// With request.out, that is the one result. It may overlap the inputs in any way.
Tensors apply(const Request& request);

// The way that apply would take, for inputs that need no conversion and are not empty.
Route route_of(const Request& request);

}  // namespace ferrule
