// Every op, with its rule. Each file here holds the rules of one family, and a row for each op.
#pragma once

#include <vector>

#include "runtime/tensor/op_call.h"

namespace ferrule::ops {

std::vector<Op> catalog();

}  // namespace ferrule::ops
