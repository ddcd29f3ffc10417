#include "runtime/graph/executable_cache.h"

#include <chrono>
#include <utility>

namespace ferrule {

bool ExecutableCache::Key::operator==(const Key& other) const {
  return hash == other.hash && numbers == other.numbers &&
         (signature == other.signature || *signature == *other.signature);
}

SharedExecutable ExecutableCache::find_or_compile(const ShapedGraph& shaped,
                                                  const SymbolicGraph::Step& step) {
  const Device& device = *shaped.graph().values[step.outputs[0]].device;
  Key key{step.signature_hash,
          step.signature,
          {static_cast<int64_t>(device.plugin().kernels().generation())}};
  for (const Formula& size : step.sizes) {
    key.hash =
        key.hash * 1'000'003 + static_cast<size_t>(key.numbers.emplace_back(shaped.size(size)));
  }
  if (const auto found = executables_.find(key); found != executables_.end()) {
    if (SharedExecutable executable = found->second.lock()) return executable;
  }
  SubgraphConstants constants;
  Subgraph subgraph = shaped.subgraph(step, constants);
  subgraph.constant_bytes = shaped.graph().constant_bytes;
  const auto start = std::chrono::steady_clock::now();
  SharedExecutable executable = compile_subgraph(std::move(subgraph), constants);
  compile_seconds_ +=
      std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();

  if (executables_.size() > 2 * size_after_sweep_) {
    std::erase_if(executables_, [](const auto& entry) { return entry.second.expired(); });
    size_after_sweep_ = executables_.size();
  }
  executables_[std::move(key)] = executable;
  return executable;
}

}  // namespace ferrule
