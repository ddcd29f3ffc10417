// Running a chain of elementwise ops in one pass over memory, a tile at a time.
#pragma once

#include <cstdint>
#include <vector>

#include "engine/view.h"
#include "funcs/loops/elementwise.h"

namespace ferrule::cpu::engine {

// Each term is a read of memory, or an op on earlier terms. All have one shape.
struct FusedValue {
  FrDType dtype;
  View memory{};  // What is read, or where the op's result is stored. It may be absent for an op.
  InnerLoop loop = nullptr;
  std::vector<int> inputs{};
  int64_t cost = kCheap;
  bool is_single = false;  // A read of one element, by loops that repeat it themselves.
};

// Goes through the elements in `order`.
Step make_fused_loop(std::vector<FusedValue> terms, MemoryFormat format);

}  // namespace ferrule::cpu::engine
