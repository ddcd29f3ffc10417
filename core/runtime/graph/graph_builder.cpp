#include "runtime/graph/graph_builder.h"

#include <bit>
#include <utility>

#include "runtime/graph/subgraph_signature.h"

namespace ferrule {
namespace {

bool has_symbols(const SymbolicGraph& graph) {
  const auto are_constant = [](const SymbolicGraph::Layout& layout) {
    return layout.offset.is_constant() &&
           std::ranges::all_of(layout.shape, &Formula::is_constant) &&
           std::ranges::all_of(layout.strides, &Formula::is_constant);
  };
  const auto has_symbolic_attrs = [](const auto& node) { return !node.symbolic_attrs.empty(); };
  return !std::ranges::all_of(graph.layouts, are_constant) ||
         std::ranges::any_of(graph.nodes, has_symbolic_attrs);
}

std::vector<std::pair<size_t, size_t>> bounds_checks_of(const SymbolicGraph& graph) {
  std::set<std::pair<size_t, size_t>> checks;
  for (const SymbolicGraph::Node& node : graph.nodes) {
    for (const auto& input : node.inputs) {
      if (input) checks.emplace(input->layout, graph.values[input->value].layout);
    }
  }
  for (const auto& [output, layout] : graph.results) {
    checks.emplace(layout, graph.values[graph.outputs[output].value].layout);
  }
  return {checks.begin(), checks.end()};
}

SymbolicGraph::Indices prologue_results_of(const SymbolicGraph& graph) {
  std::vector<bool> is_read(graph.values.size());
  for (const SymbolicGraph::Step& step : graph.steps) {
    for (const size_t node : step.nodes) {
      for (const auto& input : graph.nodes[node].inputs) {
        if (input) is_read[input->value] = true;
      }
    }
  }
  for (const SymbolicGraph::Output& output : graph.outputs) is_read[output.value] = true;
  SymbolicGraph::Indices results;
  for (const size_t node : graph.prologue) {
    for (const size_t value : graph.nodes[node].outputs) {
      if (is_read[value]) results.push_back(value);
    }
  }
  return results;
}

}  // namespace

size_t GraphBuilder::layout(const SymTensor& tensor) {
  SymbolicGraph::Layout result{tensor.dtype, {}, {}, formula(tensor.offset)};
  for (const SymInt& length : tensor.shape) result.shape.push_back(formula(length));
  for (const SymInt& stride : tensor.strides) result.strides.push_back(formula(stride));
  return intern(result);
}

size_t GraphBuilder::intern(const SymbolicGraph::Layout& layout) {
  const auto [entry, is_new] = layouts_.try_emplace(layout, graph.layouts.size());
  if (is_new) graph.layouts.push_back(layout);
  return entry->second;
}

size_t GraphBuilder::add_value(const SymTensor& placeholder, bool is_constant,
                               std::shared_ptr<CapturedConstant> constant) {
  if (constant) graph.constant_bytes += constant->data().bytes();
  graph.values.push_back(
      {layout(placeholder), &placeholder.device(), is_constant, std::move(constant)});
  return values_[placeholder.storage.example] = graph.values.size() - 1;
}

size_t GraphBuilder::value(const SymTensor& tensor) const {
  const auto found = values_.find(tensor.storage.example);
  FR_CHECK(found != values_.end(), kArgument, "this array is not a view of a value of the graph");
  return found->second;
}

size_t GraphBuilder::add_node(SymbolicGraph::Node node, const SymAttrs& attrs,
                              const std::vector<std::optional<SymTensor>>& inputs,
                              const std::vector<SymTensor>& outputs) {
  for (const auto& [field, size] : attrs) node.symbolic_attrs.push_back({field, formula(size)});
  for (const auto& input : inputs) {
    node.inputs.push_back(input ? std::optional(view(*input)) : std::nullopt);
  }
  for (const SymTensor& output : outputs) node.outputs.push_back(value(output));
  graph.nodes.push_back(std::move(node));
  return graph.nodes.size() - 1;
}

void GraphBuilder::add_device_guard(const SymbolicGraph& query,
                                    SymbolicGraph::DeviceGuard::Question question, bool answer) {
  if (!has_symbols(query)) return;
  SymbolicGraph::Node node = query.nodes[0];
  const auto attrs = std::bit_cast<std::array<int64_t, sizeof(Attrs) / 8>>(node.attrs.bytes);
  std::vector<int64_t> key(attrs.begin(), attrs.end());
  const auto add = [&](auto... words) { (key.push_back(static_cast<int64_t>(words)), ...); };
  add(question, node.kind, reinterpret_cast<intptr_t>(node.op));
  for (const auto& attr : node.symbolic_attrs) add(attr.field->offset, attr.value.id);

  std::vector<SymbolicGraph::Value> values;
  for (const SymbolicGraph::Value& value : query.values) {
    values.push_back({intern(query.layouts[value.layout]), value.device, value.is_constant});
    add(values.back().layout, reinterpret_cast<intptr_t>(value.device), value.is_constant);
  }
  const size_t first = graph.values.size();
  for (auto& input : node.inputs) {
    add(input.has_value());
    if (!input) continue;
    *input = {first + input->value, intern(query.layouts[input->layout])};
    add(input->value - first, input->layout);
  }
  for (size_t& output : node.outputs) output += first;
  if (!device_guards_.insert(std::move(key)).second) return;
  graph.values.insert(graph.values.end(), values.begin(), values.end());
  graph.device_guards.push_back({graph.nodes.size(), question, answer});
  graph.nodes.push_back(std::move(node));
}

void GraphBuilder::add_selection_guard(const SymbolicGraph& query,
                                       std::vector<SymbolicGraph::Indices> answer) {
  if (!has_symbols(query)) return;
  graph.selection_guards.push_back({std::make_shared<SymbolicGraph>(query), std::move(answer)});
}

SymbolicGraph GraphBuilder::finish() {
  if (env_) graph.shapes = env_->program();
  for (SymbolicGraph::Step& step : graph.steps) {
    if (step.is_subgraph) set_signature(graph, step);
  }
  graph.bounds_checks = bounds_checks_of(graph);
  graph.prologue_results = prologue_results_of(graph);
  return std::move(graph);
}

}  // namespace ferrule
