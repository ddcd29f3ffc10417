// Convolution and transposed convolution on NHWC (channels-last) images, with packed weights.
// Nothing is generated or cached for a shape, so a new one costs neither time nor memory.
#pragma once

#include <ferrule/extension.h>

#include <cstdint>
#include <string>

#include "funcs/nn/convolution.h"

namespace ferrule::cpu {

// Whether there are enough channels to fill the vectors. The functions below require it.
template <class T>
bool suits_nhwc(const Convolution& conv);

// The estimated time, in the units of conv_algorithm.h.
template <class T>
double nhwc_cost(const Convolution& conv);

// Names the layout of the packed weights, which does not depend on the size of the image.
std::string nhwc_weight_format(const Convolution& conv);

// The number of elements in the packed weights.
template <class T>
int64_t nhwc_weight_count(const Convolution& conv);

// `packed` is aligned to a cache line, and `w` is contiguous.
template <class T>
void pack_nhwc_weights(T* packed, const Convolution& conv, const T* w);

// `operands.w` is packed, and the images are NHWC.
template <class T>
void convolve_nhwc(const Convolution& conv, const ConvOperands<T>& operands, int64_t activation);

// Runs a kernel's call, whose images are NCHW, by way of NHWC copies.
template <class T>
void convolve_as_nhwc(const FrCall& call, const Convolution& conv);

}  // namespace ferrule::cpu
