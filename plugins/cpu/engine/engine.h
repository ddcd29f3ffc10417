// The CPU's engine. It packs weights once, keeps images NHWC between layers, and fuses elementwise
// ops into one pass over memory.
#pragma once

#include <ferrule/engine.h>

namespace ferrule::cpu::engine {

extern const FrEngine kTable;

}  // namespace ferrule::cpu::engine
