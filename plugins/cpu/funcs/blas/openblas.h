// The typed face of scipy-openblas32, which is opened on first use. OpenBLAS runs on its caller's
// thread alone, outside with_all_threads: two pools would spin against each other.
#pragma once

#include <functional>
#include <string>

#include "funcs/base/matrix.h"

namespace ferrule::cpu::openblas {

// OpenBLAS has a fixed table of work buffers, sized for this many threads.
inline constexpr int kMaxCallers = 64;

// Throws if there is no such file, or if another library is already open.
void set_path(const std::string& path);

// The address of a function, named without the prefix "scipy_". Throws if there is none.
void* find_routine(const std::string& name);

// Hands the cores to OpenBLAS's own pool while `body` runs, for work that only it can divide.
void with_all_threads(const std::function<void()>& body);

// For a real or complex T. Each matrix has a leading dimension, and each side fits in 32 bits.
template <class T>
void gemm(const GemmArgs<T>& product);

}  // namespace ferrule::cpu::openblas
