// Sharing memory with other CUDA libraries.
#pragma once

#include <ferrule/interop.h>

namespace ferrule::cuda {

extern const FrInterop kInterop;

}  // namespace ferrule::cuda
