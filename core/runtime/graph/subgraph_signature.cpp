#include "runtime/graph/subgraph_signature.h"

#include <string>
#include <unordered_map>

namespace ferrule {
namespace {

// Values and sizes are numbered in the order in which they appear.
class SignatureWriter {
 public:
  explicit SignatureWriter(const SymbolicGraph& graph) : graph_(graph) {}

  // In groups of 7 bits, since most numbers are small.
  void add(auto number) {
    auto bits = static_cast<uint64_t>(number);
    for (; bits >= 0x80; bits >>= 7) text.push_back(static_cast<char>(bits | 0x80));
    text.push_back(static_cast<char>(bits));
  }

  void add_value(size_t value) {
    positions_.emplace(value, positions_.size());
    add_layout(graph_.values[value].layout);
  }

  void add_reference(size_t value) { add(positions_.at(value)); }

  void add_node(const SymbolicGraph::Node& node) {
    add(node.op->id);
    add(node.group_size);
    Attrs attrs = node.attrs;
    add(node.symbolic_attrs.size());
    for (const auto& [field, size] : node.symbolic_attrs) {
      std::fill_n(&attrs.bytes[field->offset], sizeof(int64_t), std::byte());
      add(field->offset);
      add_size(size);
    }
    text.append(reinterpret_cast<const char*>(attrs.bytes.data()), node.op->attrs_size);
    for (const auto& input : node.inputs) {
      add(input.has_value());
      if (!input) continue;
      add_reference(input->value);
      add_layout(input->layout);
    }
    add(node.outputs.size());
    for (const size_t value : node.outputs) add_value(value);
  }

  std::string text;
  std::vector<Formula> sizes;

 private:
  void add_size(const Formula& size) {
    add(size.is_constant());
    if (size.is_constant()) return add(size.example);
    const auto [entry, is_new] = gaps_.try_emplace(size.id, sizes.size());
    if (is_new) sizes.push_back(size);
    add(entry->second);
  }

  void add_layout(size_t index) {
    const SymbolicGraph::Layout& layout = graph_.layouts[index];
    add(layout.dtype);
    add_size(layout.offset);
    add(layout.shape.size());
    for (size_t axis = 0; axis < layout.shape.size(); ++axis) {
      add_size(layout.shape[axis]);
      if (layout.shape[axis] != Formula{1}) add_size(layout.strides[axis]);
    }
  }

  const SymbolicGraph& graph_;
  std::unordered_map<size_t, size_t> positions_;
  std::unordered_map<int32_t, size_t> gaps_;
};

}  // namespace

void set_signature(const SymbolicGraph& graph, SymbolicGraph::Step& step) {
  SignatureWriter writer(graph);
  writer.add(reinterpret_cast<uintptr_t>(graph.values[step.outputs[0]].device));
  writer.add(step.reads.size());
  writer.add(step.nodes.size());
  for (const size_t value : step.reads) {
    writer.add_value(value);
    const auto& constant = graph.values[value].constant;
    writer.add(constant ? constant->serial() + 1 : 0);
  }
  for (const size_t node : step.nodes) writer.add_node(graph.nodes[node]);
  for (const size_t value : step.outputs) writer.add_reference(value);
  step.signature_hash = std::hash<std::string>()(writer.text);
  step.signature = std::make_shared<std::string>(std::move(writer.text));
  step.sizes = std::move(writer.sizes);
}

}  // namespace ferrule
