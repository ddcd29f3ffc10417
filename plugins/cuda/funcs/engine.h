// The engine, which fuses elementwise ops.
#pragma once

#include <ferrule/engine.h>

namespace ferrule::cuda {

extern const FrEngine kEngine;

}  // namespace ferrule::cuda
