// Finds the executable of an equal subgraph, so that an engine compiles each only once.
#pragma once

#include <memory>
#include <string>
#include <unordered_map>

#include "runtime/graph/shaped_graph.h"

namespace ferrule {

// It keeps no executable alive; the plans that use one do.
class ExecutableCache {
 public:
  // Calls must not overlap. Throws what the engine reports.
  SharedExecutable find_or_compile(const ShapedGraph& shaped, const SymbolicGraph::Step& step);

  // How long engines have spent compiling for it.
  double compile_seconds() const { return compile_seconds_; }

 private:
  struct Key {
    bool operator==(const Key& other) const;

    size_t hash;
    std::shared_ptr<const std::string> signature;
    SmallVector<int64_t, 6> numbers;  // The kernels' generation, and the sizes for the signature.
  };
  struct Hash {
    size_t operator()(const Key& key) const { return key.hash; }
  };

  std::unordered_map<Key, std::weak_ptr<EngineExecutable>, Hash> executables_;
  size_t size_after_sweep_ = 0;
  double compile_seconds_ = 0;
};

}  // namespace ferrule
