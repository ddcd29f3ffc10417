// The typed face of scipy-openblas32, which is opened on first use. Where parallel_for has threads,
// OpenBLAS runs on its caller's thread alone: two pools would spin against each other.
#pragma once

#include <string>

#include "funcs/matrix.h"

namespace ferrule::cpu::openblas {

// Throws if there is no such file, or if another library is already open.
void set_path(const std::string& path);

// For a real or complex T. Each matrix has a leading dimension, and each side fits in 32 bits.
template <class T>
void gemm(const Product<T>& product);

}  // namespace ferrule::cpu::openblas
