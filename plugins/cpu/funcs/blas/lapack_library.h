// Which LAPACK is used, and on how many threads: the library that FERRULE_LAPACK names when one is
// first needed, or else OpenBLAS. Only lapack.cpp calls into it.
#pragma once

#include <functional>
#include <string>

namespace ferrule::cpu::lapack {

// The address of a routine such as "dgetrf". Throws an error that names whatever is missing.
void* find_routine(const std::string& name);

// Runs `body`, and lets the routines that it calls use all of the plugin's threads. A library that
// FERRULE_LAPACK names keeps its own settings, since others in the process may share it.
void with_all_threads(const std::function<void()>& body);

}  // namespace ferrule::cpu::lapack
