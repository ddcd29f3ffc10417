// Typed wrappers for scipy-openblas32, which is loaded on first use. Outside with_all_threads,
// OpenBLAS runs only on its caller's thread, since two thread pools would spin against each other.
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

// Lets OpenBLAS use its own thread pool while `body` runs, for work that only it can parallelize.
void with_all_threads(const std::function<void()>& body);

// For a real or complex T. Each matrix has a leading dimension, and its dimensions fit in 32 bits.
template <class T>
void gemm(const GemmArgs<T>& args);

}  // namespace ferrule::cpu::openblas
