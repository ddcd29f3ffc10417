// Convolution in which each output channel sees one input channel, as in depthwise layers.
#pragma once

#include <ferrule/extension.h>

#include "funcs/convolution.h"

namespace ferrule::cpu {

// Works on the planes as they lie. Returns false, having done nothing, for other convolutions.
template <class T>
bool convolve_planewise(const FrCall& call, const Convolution& conv);

}  // namespace ferrule::cpu
