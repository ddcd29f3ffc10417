// The op table: the schema of every built-in op. Each family's header here holds its inference
// functions and a row for each of its ops.
#pragma once

#include <vector>

#include "runtime/base/op.h"

namespace ferrule::ops {

// For eager tensors. all_rows.h has the inference functions for any other tensor type.
std::vector<Op> op_table();

}  // namespace ferrule::ops
