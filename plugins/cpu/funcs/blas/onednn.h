// float32 GEMM through oneDNN. The function is defined only where kEnabled is true.
//
// Two parts of oneDNN 3.2 must stay unused. Its own threading splits work for the threads that it
// asks OpenMP for, and skips the shares of any that it is not granted. Its convolution primitives
// generate code for each shape, which the brgemm ones keep until the process ends.
#pragma once

#include "funcs/base/matrix.h"

namespace ferrule::cpu::onednn {

#ifdef FERRULE_WITH_ONEDNN
inline constexpr bool kEnabled = true;
#else
inline constexpr bool kEnabled = false;
#endif

// Runs on the caller's thread. Each matrix has a leading dimension.
void gemm(const GemmArgs<float>& args);

}  // namespace ferrule::cpu::onednn
