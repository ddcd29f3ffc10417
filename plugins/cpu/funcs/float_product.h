// The product of floats over some axes, which overflows or underflows only if its result does.
#pragma once

#include <ferrule/extension.h>

#include <cstdint>

namespace ferrule::cpu {

// The order of the factors depends on the layout, but never on the number of threads.
template <class T>
void multiply_floats(const FrTensor& out, const FrTensor& x, uint64_t axes);

}  // namespace ferrule::cpu
