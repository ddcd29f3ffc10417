#include "runtime/graph/shaped_graph.h"

#include <cstring>
#include <forward_list>
#include <unordered_map>
#include <unordered_set>
#include <utility>

#include "runtime/dispatch/builtins.h"
#include "runtime/dispatch/dispatch.h"
#include "runtime/tensor/views.h"

namespace ferrule {

ShapedGraph::ShapedGraph(const SymbolicGraph& graph, std::vector<int64_t> sizes)
    : graph_(graph), sizes_(std::move(sizes)), layouts_(graph.layouts.size()) {
  for (size_t index = 0; index < layouts_.size(); ++index) {
    const SymbolicGraph::Layout& symbolic = graph.layouts[index];
    Tensor& layout = layouts_[index];
    layout.dtype = symbolic.dtype;
    layout.offset = size(symbolic.offset);
    for (const Formula& length : symbolic.shape) layout.shape.push_back(size(length));
    for (const Formula& stride : symbolic.strides) layout.strides.push_back(size(stride));
    check_shape(layout.shape, item_size(layout.dtype));
  }
  for (const auto& [view, value] : graph.bounds_checks) {
    const Tensor& x = layouts_[view];
    FR_CHECK(x.numel() == 0 ||
                 is_inside(x.shape, x.strides, x.dtype, x.offset, 0, layouts_[value].bytes()),
             kArgument, "a view with shape ", x.shape, " leaves its array's memory");
  }
}

Tensor ShapedGraph::view(size_t layout, const std::shared_ptr<Storage>& storage,
                         int64_t offset) const {
  Tensor result = layouts_[layout];
  result.storage = storage;
  if (result.numel() > 0) result.offset += offset;
  return result;
}

Attrs ShapedGraph::attrs(const Node& node) const {
  Attrs attrs = node.attrs;
  for (const auto& [field, formula] : node.symbolic_attrs) {
    const int64_t integer = size(formula);
    const auto real = static_cast<double>(integer);
    const bool is_real = field->type == AttrField::Type::kDouble;
    std::memcpy(&attrs.bytes[field->offset], is_real ? static_cast<const void*>(&real) : &integer,
                sizeof integer);
  }
  return attrs;
}

Tensor ShapedGraph::placeholder(size_t value) const {
  Tensor tensor = layout_of(value);
  tensor.storage = make_placeholder(*graph_.values[value].device, tensor.bytes());
  return tensor;
}

Subgraph ShapedGraph::subgraph(const Step& step, SubgraphConstants& constants) const {
  Subgraph result{{}, step.reads.size(), step.outputs.size(), {}};
  result.values.reserve(step.reads.size() + step.nodes.size());
  result.nodes.reserve(step.nodes.size());
  std::unordered_map<size_t, size_t> position_of;
  const auto buffer = [&](size_t value) -> const Tensor& {
    const auto [entry, is_new] = position_of.try_emplace(value, result.values.size());
    if (is_new) {
      const bool is_input = entry->second < result.input_count;
      result.values.push_back({placeholder(value), is_input && graph_.values[value].is_constant});
      constants.push_back(is_input ? graph_.values[value].constant : nullptr);
    }
    return result.values[entry->second].layout;
  };
  std::ranges::for_each(step.reads, buffer);
  std::ranges::for_each(step.outputs, buffer);
  for (const size_t index : step.nodes) {
    const Node& node = graph_.nodes[index];
    Subgraph::Node& added =
        result.nodes.emplace_back(Subgraph::Node{node.op, attrs(node), {}, {}, node.group_size});
    added.inputs.reserve(node.inputs.size());
    for (const auto& input : node.inputs) {
      added.inputs.emplace_back();
      if (input) added.inputs.back() = view(input->layout, buffer(input->value));
    }
    for (const size_t output : node.outputs) added.outputs.push_back(buffer(output));
  }
  return result;
}

NodeGroups ShapedGraph::select(const Step& step) const {
  SubgraphConstants constants;
  Subgraph whole = subgraph(step, constants);
  std::unordered_set<const Storage*> unfolded;
  for (size_t at = 0; at < step.nodes.size(); ++at) {
    if (!graph_.values[graph_.nodes[step.nodes[at]].outputs[0]].is_constant) continue;
    for (const Tensor& output : whole.nodes[at].outputs) unfolded.insert(output.storage.get());
  }
  for (Subgraph::Value& value : whole.values) {
    value.is_constant |= unfolded.contains(value.layout.storage.get());
  }
  return engine_selects(whole, constants);
}

Subgraph ShapedGraph::subgraph_of(size_t node) const {
  Step step{{node}, true, {}, graph_.nodes[node].outputs};
  for (const auto& input : graph_.nodes[node].inputs) {
    if (input && std::ranges::count(step.reads, input->value) == 0) {
      step.reads.push_back(input->value);
    }
  }
  SubgraphConstants unused;
  return subgraph(step, unused);
}

bool ShapedGraph::is_offered(size_t node) const {
  const Subgraph alone = subgraph_of(node);
  return ferrule::is_offered(alone.device(), alone.nodes[0]);
}

bool ShapedGraph::is_claimed(size_t node) const { return engine_claims(subgraph_of(node)); }

template <class Answer>
Answer ShapedGraph::ask_dispatch(size_t index, Answer (*question)(const OpCall&)) const {
  const Node& node = graph_.nodes[index];
  std::forward_list<Tensor> tensors;
  Operands inputs;
  for (const auto& input : node.inputs) {
    inputs.push_back(input ? &tensors.emplace_front(view(input->layout, placeholder(input->value)))
                           : nullptr);
  }
  if (node.kind == Node::Kind::kUpdate) {
    return question({copy_op(), {inputs[1]}, kNoAttrs, inputs[0]});
  }
  const bool takes_out = node.outputs.size() == 1;
  const Tensor* out = takes_out ? &tensors.emplace_front(placeholder(node.outputs[0])) : nullptr;
  return question({*node.op, inputs, attrs(node), out});
}

bool ShapedGraph::has_kernel(size_t node) const { return ask_dispatch(node, ferrule::has_kernel); }

Route ShapedGraph::route(size_t node) const { return ask_dispatch(node, route_of); }

std::string ShapedGraph::fallback_cause(size_t node) const {
  return ask_dispatch(node, fallback_cause_of);
}

}  // namespace ferrule
