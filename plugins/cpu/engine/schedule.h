// Groups elementwise nodes for fusion, and orders the groups.
#pragma once

#include <ferrule/engine.h>

#include <vector>

namespace ferrule::cpu::engine {

bool is_elementwise(const FrNode& node);

// One node, or several elementwise nodes of one shape, each of which reads the others' results only
// at the element that it is computing.
struct FusionGroup {
  std::vector<const FrNode*> nodes;
  std::vector<bool> escapes;  // For each node, whether its output must be stored.
};

// The groups, and the nodes within each, are in topological order.
std::vector<FusionGroup> schedule(const FrGraph& graph);

}  // namespace ferrule::cpu::engine
