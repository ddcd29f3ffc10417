// The capture extension, which records plans as CUDA graphs.
#pragma once

#include <ferrule/capture.h>

namespace ferrule::cuda {

extern const FrCapture kCapture;

}  // namespace ferrule::cuda
