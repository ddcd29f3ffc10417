// Finds the executable of an equal subgraph, so that an engine compiles each only once.
#pragma once

#include <memory>
#include <string>
#include <unordered_map>

#include "runtime/graph/shaped_graph.h"

namespace ferrule {

// Subgraphs are equal if an engine cannot tell them apart: they have the same nodes and layouts,
// and the very same constants. The cache keeps no executable alive; the plans that use one do.
class ExecutableCache {
 public:
  // Calls must not overlap. Throws what the engine reports.
  SharedExecutable find_or_compile(const ShapedGraph& shaped, const SymbolicGraph::Step& step);

  // How long engines have spent compiling for it.
  double compile_seconds() const { return compile_seconds_; }

 private:
  std::string key_of(const ShapedGraph& shaped, const SymbolicGraph::Step& step);

  std::unordered_map<std::string, std::weak_ptr<EngineExecutable>> executables_;
  size_t size_after_sweep_ = 0;
  double compile_seconds_ = 0;
  std::vector<size_t> positions_;  // For key_of: where each value of the graph is in the subgraph.
};

}  // namespace ferrule
