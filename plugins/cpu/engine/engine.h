// The CPU's engine: packed weights, channels-last images between layers, and chains of elementwise
// ops in one pass.
#pragma once

#include <ferrule/engine.h>

namespace ferrule::cpu::engine {

extern const FrEngine kTable;

}  // namespace ferrule::cpu::engine
