// Elementwise fusion: splits a graph into groups of nodes, and generates one kernel for each.
#pragma once

#include <ferrule/engine.h>

#include <string>
#include <vector>

#include "funcs/loop_nest.h"

namespace ferrule::cuda {

struct FusedKernel {
  std::string source;         // Defines the struct Fused.
  std::vector<View> tensors;  // Views of the graph's values: those it writes, then those it reads.
  size_t written;
};

// In execution order. A value that is read only inside its own kernel is never stored.
std::vector<FusedKernel> fuse(const FrGraph& graph);

}  // namespace ferrule::cuda
