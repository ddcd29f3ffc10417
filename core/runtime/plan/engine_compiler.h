// Asking a device's engine to claim nodes, to select groups and to compile subgraphs.
#pragma once

#include <memory>
#include <vector>

#include "runtime/launch/executable.h"
#include "runtime/plan/captured_constant.h"
#include "runtime/plan/selection.h"

namespace ferrule {

// For each value of a subgraph, its captured constant, or null.
using SubgraphConstants = std::vector<std::shared_ptr<CapturedConstant>>;

// Whether the device has an engine that may be shown the node.
bool is_offered(const Device& device, const Subgraph::Node& node);

// Whether the device has an engine that takes the graph's one node.
bool engine_claims(const Subgraph& graph);

// Throws if `select` fails, or if it chooses a group that breaks the rules.
NodeGroups engine_selects(const Subgraph& graph, const SubgraphConstants& constants);

// Calls must not overlap.
SharedExecutable compile_subgraph(Subgraph graph, const SubgraphConstants& constants);

}  // namespace ferrule
