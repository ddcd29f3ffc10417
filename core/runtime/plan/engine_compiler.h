// Asking a device's engine to claim nodes and to compile subgraphs.
#pragma once

#include <memory>
#include <vector>

#include "runtime/launch/executable.h"
#include "runtime/plan/captured_constant.h"

namespace ferrule {

// For each value of a subgraph, its captured constant, or null.
using SubgraphConstants = std::vector<std::shared_ptr<CapturedConstant>>;

// Whether the device has an engine that takes the graph's one node.
bool engine_claims(const Subgraph& graph);

// Calls must not overlap.
SharedExecutable compile_subgraph(Subgraph graph, const SubgraphConstants& constants);

}  // namespace ferrule
