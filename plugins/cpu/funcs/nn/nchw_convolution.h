// Direct convolution on NCHW images, vectorized along the pixels, so that it needs neither a
// reorder nor many channels. The rows of a plane are computed as one long row, and the results that
// fall between them are dropped.
#pragma once

#include <ferrule/extension.h>

#include <cstdint>
#include <functional>

#include "funcs/nn/convolution.h"

namespace ferrule::cpu {

bool suits_nchw(const Convolution& conv);

// The estimated time, in the units of conv_algorithm.h.
double nchw_cost(const Convolution& conv);

// Precomputes the tiling and offsets of a convolution that suits_nchw, and returns what runs it.
template <class T>
std::function<void(const ConvOperands<T>&)> prepare_nchw(const Convolution& conv,
                                                         int64_t activation);

// Runs a kernel's call.
template <class T>
void convolve_nchw(const FrCall& call, const Convolution& conv);

}  // namespace ferrule::cpu
