// Deciding which elementwise nodes run together, and in what order everything runs.
#pragma once

#include <ferrule/engine.h>

#include <vector>

namespace ferrule::cpu::engine {

bool is_elementwise(const FrNode& node);

// One node, or a chain: elementwise nodes of one shape, each of which reads the others' results
// only at the element that it is computing.
struct FusionGroup {
  std::vector<const FrNode*> nodes;
  std::vector<bool> is_needed_outside;  // For the output of each.
};

// Each unit comes after those that it reads, and so does each node within a unit.
std::vector<FusionGroup> schedule(const FrGraph& graph);

}  // namespace ferrule::cpu::engine
