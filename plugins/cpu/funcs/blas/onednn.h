// float32 GEMM through oneDNN. Functions in this namespace are defined only where kEnabled is true.
#pragma once

#include "funcs/base/matrix.h"

namespace ferrule::cpu::onednn {

#ifdef FERRULE_WITH_ONEDNN
inline constexpr bool kEnabled = true;
#else
inline constexpr bool kEnabled = false;
#endif

// Each matrix has a leading dimension.
void gemm(const GemmArgs<float>& product);

}  // namespace ferrule::cpu::onednn
