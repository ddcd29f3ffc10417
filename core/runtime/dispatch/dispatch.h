// The path that every op takes: shape inference, then a kernel, a decomposition or fallback.
#pragma once

#include <string>

#include "runtime/launch/profiler.h"
#include "runtime/tensor/op_call.h"

namespace ferrule {

// If call.out is set, it is the one result, and may overlap the inputs in any way.
Tensors dispatch(const OpCall& call);

// The route that dispatch would take, for inputs that need no conversion and are not empty.
Route route_of(const OpCall& call);

// Whether that route is kKernel, which is quicker to learn.
bool has_kernel(const OpCall& call);

// Why dispatch would fall back, for a call whose route_of is kFallback.
std::string fallback_cause_of(const OpCall& call);

}  // namespace ferrule
