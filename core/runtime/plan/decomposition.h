// Decompositions as plans, each recorded once for a signature and kept in an LRU cache.
#pragma once

#include "runtime/dispatch/plan_hooks.h"

namespace ferrule {

// For set_decomposition_finder.
DecompositionLookup find_decomposition(Device& device, const OpCall& call, const Tensors& outputs);

}  // namespace ferrule
