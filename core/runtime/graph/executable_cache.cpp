#include "runtime/graph/executable_cache.h"

#include <chrono>
#include <utility>

namespace ferrule {
namespace {

// In groups of 7 bits, since most numbers are small and a key lasts as long as its executable.
void append(std::string& key, auto number) {
  auto bits = static_cast<uint64_t>(number);
  for (; bits >= 0x80; bits >>= 7) key.push_back(static_cast<char>(bits | 0x80));
  key.push_back(static_cast<char>(bits));
}

void append_layout(std::string& key, const Tensor& layout) {
  append(key, layout.dtype);
  append(key, layout.offset);
  append(key, layout.rank());
  for (size_t axis = 0; axis < layout.rank(); ++axis) {
    append(key, layout.shape[axis]);
    append(key, layout.shape[axis] > 1 ? layout.strides[axis] : 0);
  }
}

}  // namespace

SharedExecutable ExecutableCache::find_or_compile(const ShapedGraph& shaped,
                                                  const SymbolicGraph::Step& step) {
  std::string key = key_of(shaped, step);
  if (const auto found = executables_.find(key); found != executables_.end()) {
    if (SharedExecutable executable = found->second.lock()) return executable;
  }
  SubgraphConstants constants;
  Subgraph subgraph = shaped.subgraph(step, constants);
  const auto start = std::chrono::steady_clock::now();
  SharedExecutable executable = compile_subgraph(subgraph, constants);
  compile_seconds_ +=
      std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();

  if (executables_.size() > 2 * size_after_sweep_) {
    std::erase_if(executables_, [](const auto& entry) { return entry.second.expired(); });
    size_after_sweep_ = executables_.size();
  }
  executables_[std::move(key)] = executable;
  return executable;
}

std::string ExecutableCache::key_of(const ShapedGraph& shaped, const SymbolicGraph::Step& step) {
  const SymbolicGraph& graph = shaped.graph();
  positions_.resize(std::max(positions_.size(), graph.values.size()));
  size_t count = 0;
  std::string key;
  const auto add_value = [&](size_t value) {
    positions_[value] = count++;
    append_layout(key, shaped.layout_of(value));
  };

  const Device& device = *graph.values[step.outputs[0]].device;
  append(key, reinterpret_cast<uintptr_t>(&device));
  append(key, device.plugin().kernels().generation());
  append(key, step.reads.size());
  append(key, step.nodes.size());
  for (const size_t value : step.reads) {
    add_value(value);
    const auto& constant = graph.values[value].constant;
    append(key, constant ? constant->serial() + 1 : 0);
  }
  for (const size_t index : step.nodes) {
    const SymbolicGraph::Node& node = graph.nodes[index];
    append(key, node.op->id);
    key.append(reinterpret_cast<const char*>(shaped.attrs(node).bytes.data()), node.op->attrs_size);
    for (const auto& input : node.inputs) {
      append(key, input ? positions_[input->value] + 1 : 0);
      if (input) append_layout(key, shaped.layout(input->layout));
    }
    append(key, node.outputs.size());
    std::ranges::for_each(node.outputs, add_value);
  }
  for (const size_t value : step.outputs) append(key, positions_[value]);
  return key;
}

}  // namespace ferrule
