// Eager float32 convolutions through oneDNN. Defined only where onednn::kEnabled is true.
#pragma once

#include <ferrule/extension.h>

#include "funcs/blas/onednn.h"
#include "funcs/nn/convolution.h"

namespace ferrule::cpu::onednn {

// Runs a conv or conv_transpose call on row-major tensors. Returns false, having written nothing,
// if oneDNN has no fast way to do it.
bool convolve(const FrCall& call, const Convolution& convolution);

}  // namespace ferrule::cpu::onednn
