// A convolution on row-major images, with vectors along the pixels, so that it needs neither a
// change of order nor many channels. The rows of a plane are computed as one, and what falls
// between them is dropped.
#pragma once

#include <ferrule/extension.h>

#include <cstdint>
#include <functional>

#include "funcs/nn/convolution.h"

namespace ferrule::cpu {

bool suits_nchw(const Convolution& conv);

// Whether it is faster than another way, together with making x channels-last and the result
// row-major.
bool nchw_beats_reordering(const Convolution& conv);

// All are row-major.
template <class T>
struct NchwOperands {
  const T* x;
  const T* w;
  const T* bias;      // May be null.
  const T* residual;  // May be null.
  T* out;
};

// Works out once what all the runs of a convolution that suits_nchw share.
template <class T>
std::function<void(const NchwOperands<T>&)> prepare_nchw(const Convolution& conv,
                                                         int64_t activation);

// The body of a convolution's kernel, where this method is the best. Otherwise it returns false.
template <class T>
bool convolve_nchw(const FrCall& call, const Convolution& conv);

}  // namespace ferrule::cpu
