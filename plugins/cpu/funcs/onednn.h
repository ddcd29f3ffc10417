// The float32 work that oneDNN does. These functions are defined only where kEnabled is true.
#pragma once

#include <ferrule/extension.h>

#include "funcs/convolution.h"
#include "funcs/matrix.h"

namespace ferrule::cpu::onednn {

#ifdef FERRULE_WITH_ONEDNN
inline constexpr bool kEnabled = true;
#else
inline constexpr bool kEnabled = false;
#endif

// Each matrix has a leading dimension.
void gemm(const Product<float>& product);

// Runs a conv or conv_transpose call on row-major tensors. Returns false, having written nothing,
// if oneDNN has no fast way to do it.
bool convolve(const FrCall& call, const Convolution& convolution);

}  // namespace ferrule::cpu::onednn
