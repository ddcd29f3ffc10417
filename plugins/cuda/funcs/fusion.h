// Splits a graph of elementwise nodes into chains, and writes each as the body of one kernel.
#pragma once

#include <ferrule/engine.h>

#include <string>
#include <vector>

#include "funcs/nest.h"

namespace ferrule::cuda {

struct Chain {
  std::string source;         // Defines the struct Fused.
  std::vector<View> tensors;  // Views of the graph's values: those it writes, then those it reads.
  size_t written;
};

// In the order in which they must run. A value that only its own chain reads is never stored.
std::vector<Chain> fuse(const FrGraph& graph);

}  // namespace ferrule::cuda
