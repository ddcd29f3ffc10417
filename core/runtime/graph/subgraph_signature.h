// Tells whether two subgraphs are the same to an engine: they have the same nodes and layouts, and
// the very same constants.
#pragma once

#include "runtime/graph/symbolic_graph.h"

namespace ferrule {

// Sets the step's signature, its hash and its sizes. Subgraphs are the same, in this graph or in
// another, if their signatures and the values of their sizes are equal.
void set_signature(const SymbolicGraph& graph, SymbolicGraph::Step& step);

}  // namespace ferrule
