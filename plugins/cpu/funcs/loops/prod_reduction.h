// The prod reduction for floats, which overflows or underflows only if the final result does.
#pragma once

#include <ferrule/extension.h>

#include <cstdint>

namespace ferrule::cpu {

// The order of the factors depends on the layout, but never on the number of threads.
template <class T>
void reduce_float_prod(const FrTensor& out, const FrTensor& x, uint64_t axes);

}  // namespace ferrule::cpu
