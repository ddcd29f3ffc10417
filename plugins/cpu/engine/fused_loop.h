// A fused loop runs several elementwise ops in one pass over memory, a tile at a time.
#pragma once

#include <cstdint>
#include <vector>

#include "engine/view.h"
#include "funcs/loops/elementwise.h"

namespace ferrule::cpu::engine {

// A load from memory, or an op on earlier values. All the values of a loop have one shape.
struct FusedValue {
  FrDType dtype;
  View memory{};  // The load's source, or where an op's result is stored, if anywhere.
  InnerLoop loop = nullptr;
  std::vector<int> inputs{};
  int64_t cost = kCheap;
  bool is_scalar = false;  // One element, which the inner loops broadcast themselves.
};

// The loop visits the elements in the order of `format`.
Step make_fused_loop(std::vector<FusedValue> values, MemoryFormat format);

}  // namespace ferrule::cpu::engine
