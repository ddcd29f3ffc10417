// The one path that every op takes: its rule, then a kernel, a decomposition or fallback.
#pragma once

#include "runtime/launch/profiler.h"
#include "runtime/tensor/op_call.h"

namespace ferrule {

// With call.out, that is the one result. It may overlap the inputs in any way.
Tensors dispatch(const OpCall& call);

// The way that apply would take, for inputs that need no conversion and are not empty.
Route route_of(const OpCall& call);

}  // namespace ferrule
