// The op table: the schema of every built-in op. Each family's header here holds its inference
// functions and a row for each of its ops.
#pragma once

#include <vector>

#include "runtime/base/op.h"

namespace ferrule {
struct SymTensor;
}

namespace ferrule::ops {

// With the inference functions for eager tensors.
std::vector<Op> op_table();

// The inference functions for tracing, by Op::id.
std::vector<BasicInferFn<SymTensor>> symbolic_inference();

}  // namespace ferrule::ops
