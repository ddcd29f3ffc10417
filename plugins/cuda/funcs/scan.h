// Launching the kernel of device/scan.h.
#pragma once

#include <string_view>

#include "funcs/device.h"

namespace ferrule::cuda {

// The running totals of x along an axis, by an OpReducer of device/reduce.h. out may be x.
void scan(const FrCall& call, std::string_view reducer, const FrTensor& x, const FrTensor& out,
          int64_t axis);

}  // namespace ferrule::cuda
