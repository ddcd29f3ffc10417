// Building a SymbolicGraph, asking devices about its nodes, and specializing it.
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "bindings/plans.h"
#include "bindings/symbolic.h"
#include "runtime/graph/graph_builder.h"
#include "runtime/graph/interpreter.h"
#include "runtime/graph/specialize.h"

namespace ferrule::python {
namespace {

using Indices = SymbolicGraph::Indices;
using Node = SymbolicGraph::Node;
using Question = SymbolicGraph::DeviceGuard::Question;

// The values of a graph's expressions in one call.
struct Sizes {
  std::vector<int64_t> values;
};

// The inputs to a ShapeProgram.
struct CallShapes {
  std::vector<int64_t> inputs;
};

// `action` is an Op, the index of a host step, or the name of one of the other kinds.
size_t add_node(GraphBuilder& builder, nb::handle action, const nb::dict& attrs,
                const std::vector<std::optional<SymTensor>>& inputs,
                const std::vector<SymTensor>& outputs) {
  Node node;
  SymAttrs symbolic_attrs;
  if (nb::isinstance<Op>(action)) {
    node.op = nb::cast<const Op*>(action);
    node.attrs = traced_attrs(*node.op, attrs, symbolic_attrs);
  } else if (nb::try_cast(action, node.host_step, false)) {
    node.kind = Node::Kind::kHostStep;
  } else {
    const std::map<std::string_view, Node::Kind> kinds{{"empty", Node::Kind::kEmpty},
                                                       {"update", Node::Kind::kUpdate},
                                                       {"to_device", Node::Kind::kTransfer}};
    node.kind = kinds.at(nb::cast<std::string_view>(action));
  }
  return builder.add_node(std::move(node), symbolic_attrs, inputs, outputs);
}

Indices values_of(const GraphBuilder& builder, const std::vector<SymTensor>& placeholders) {
  Indices values;
  for (const SymTensor& placeholder : placeholders) values.push_back(builder.value(placeholder));
  return values;
}

void bind_builder(nb::module_& module) {
  using Placeholders = const std::vector<SymTensor>&;
  nb::class_<GraphBuilder>(module, "GraphBuilder", nb::is_final())
      .def(
          "__init__",
          [](GraphBuilder* self, const EnvHandle* handle) {
            new (self) GraphBuilder(handle != nullptr ? handle->env : nullptr);
          },
          nb::arg().none())
      .def("add_value", &GraphBuilder::add_value, nb::arg(), nb::arg(), nb::arg().none())
      .def("add_node", add_node)
      .def("add_device_guard",
           [](GraphBuilder& self, const SymbolicGraph& query, bool by_engine, bool answer) {
             self.add_device_guard(query, by_engine ? Question::kIsClaimed : Question::kHasKernel,
                                   answer);
           })
      .def("add_selection_guard", &GraphBuilder::add_selection_guard)
      .def("start_group", [](GraphBuilder& self, size_t node,
                             int32_t size) { self.graph.nodes.at(node).group_size = size; })
      .def("add_argument",
           [](GraphBuilder& self, const SymTensor& view, bool is_written) {
             if (is_written) self.graph.written_arguments.push_back(self.graph.arguments.size());
             self.graph.arguments.push_back(self.view(view));
           })
      .def("set_prologue",
           [](GraphBuilder& self, Indices nodes) { self.graph.prologue = std::move(nodes); })
      .def("add_step",
           [](GraphBuilder& self, size_t node) { self.graph.steps.push_back({{node}}); })
      .def("add_subgraph",
           [](GraphBuilder& self, Indices nodes, Placeholders reads, Placeholders outputs) {
             self.graph.steps.push_back(
                 {std::move(nodes), true, values_of(self, reads), values_of(self, outputs)});
           })
      .def(
          "add_output",
          [](GraphBuilder& self, const SymTensor& placeholder, std::optional<size_t> argument) {
            self.graph.outputs.push_back({self.value(placeholder), argument});
          },
          nb::arg(), nb::arg().none())
      .def("add_result",
           [](GraphBuilder& self, size_t output, const SymTensor& view) {
             self.graph.results.push_back({output, self.layout(view)});
           })
      .def("add_result_size",
           [](GraphBuilder& self, const SymInt& size) {
             self.graph.result_sizes.push_back(self.formula(size));
           })
      .def("evaluate",
           [](const GraphBuilder& self, Placeholders values) {
             return evaluate(ShapedGraph(self.graph, {}), self.graph.prologue,
                             values_of(self, values));
           })
      .def_ro("graph", &GraphBuilder::graph)
      .def("finish", &GraphBuilder::finish);
}

// A question about a node, at the given sizes or else in the call that was traced.
template <auto kQuestion>
auto ask(const SymbolicGraph& graph, size_t node, const Sizes* sizes) {
  FR_CHECK(node < graph.nodes.size(), kArgument, "the graph has no node ", node);
  const ShapedGraph shaped(graph, sizes != nullptr ? sizes->values : std::vector<int64_t>());
  return (shaped.*kQuestion)(node);
}

// The sizes, or else the condition that fails and the place that relied on it.
nb::object match_call(const SymbolicGraph& graph, const CallShapes& call) {
  auto outcome = match(graph, call.inputs);
  if (const auto* violation = std::get_if<ShapeProgram::Violation>(&outcome)) {
    return nb::make_tuple(lenient_str(violation->condition), lenient_str(violation->place));
  }
  return nb::cast(Sizes{std::get<0>(std::move(outcome))});
}

// Each one's name, the input that gives it, and its value.
nb::list symbols_of(const SymbolicGraph& graph, const Sizes& sizes) {
  nb::list symbols;
  for (size_t id = 0; id < graph.shapes.expressions.size(); ++id) {
    const ShapeProgram::Expression& expression = graph.shapes.expressions[id];
    if (expression.kind != ShapeProgram::Expression::Kind::kSymbol) continue;
    symbols.append(nb::make_tuple(lenient_str(expression.text),
                                  lenient_str(graph.shapes.inputs[expression.input].name),
                                  sizes.values.at(id)));
  }
  return symbols;
}

// Each one's condition, place and kind. A limit only keeps a size below some huge bound.
nb::list guards_of(const SymbolicGraph& graph) {
  constexpr int64_t kHugeSize = 1'000'000;
  nb::list guards;
  for (const ShapeProgram::Guard& guard : graph.shapes.guards) {
    const bool is_limit =
        guard.relation == ShapeProgram::Guard::Relation::kAtMost && guard.bound >= kHugeSize;
    const char* kind = guard.is_conversion ? "conversion" : (is_limit ? "limit" : "comparison");
    guards.append(
        nb::make_tuple(lenient_str(graph.shapes.text(guard)), lenient_str(guard.place), kind));
  }
  return guards;
}

std::vector<int64_t> result_sizes_of(const SymbolicGraph& graph, const Sizes& sizes) {
  std::vector<int64_t> values;
  values.reserve(graph.result_sizes.size());
  for (const Formula& formula : graph.result_sizes) values.push_back(formula.at(sizes.values));
  return values;
}

nb::tuple specialize_call(const SymbolicGraph& graph, const Sizes* sizes, nb::handle arguments,
                          ExecutableCache& executables) {
  const Operands arrays = operands_of(arguments);
  FR_CHECK(arrays.size() == graph.arguments.size(), kArgument, "the graph has other arguments");
  const ShapedGraph shaped(graph, sizes != nullptr ? sizes->values : std::vector<int64_t>());
  Specialization result = specialize(shaped, arrays, executables);
  nb::dict failures;
  for (const auto& [step, error] : result.engine_failures)
    failures[nb::int_(step)] = lenient_str(error);
  return nb::make_tuple(PlanHandle{std::move(result.plan)}, result.folded_bytes, result.unfolded,
                        failures);
}

}  // namespace

void bind_graph(nb::module_& module) {
  const auto sizes = nb::arg("sizes").none() = nb::none();
  const nb::class_<Sizes> opaque(module, "Sizes", nb::is_final());
  nb::class_<CallShapes>(module, "CallShapes", nb::is_final())
      .def(nb::new_([](nb::handle arrays, const std::vector<int64_t>& integers) {
        return CallShapes{inputs_of(operands_of(arrays), integers)};
      }));
  nb::class_<ExecutableCache>(module, "ExecutableCache", nb::is_final())
      .def(nb::init())
      .def_prop_ro("compile_seconds", &ExecutableCache::compile_seconds);
  nb::class_<SymbolicGraph>(module, "SymbolicGraph", nb::is_final())
      .def_prop_ro("expression_count",
                   [](const SymbolicGraph& self) { return self.shapes.expressions.size(); })
      .def("select",
           [](const SymbolicGraph& self) { return ShapedGraph(self, {}).select(self.steps.at(0)); })
      .def("is_offered", ask<&ShapedGraph::is_offered>, nb::arg("node"), sizes)
      .def("is_claimed", ask<&ShapedGraph::is_claimed>, nb::arg("node"), sizes)
      .def("fallback_cause", ask<&ShapedGraph::fallback_cause>, nb::arg("node"), sizes)
      .def(
          "route",
          [](const SymbolicGraph& self, size_t node, const Sizes* at) {
            return route_name(ask<&ShapedGraph::route>(self, node, at));
          },
          nb::arg("node"), sizes)
      .def("match", match_call)
      .def("symbols", symbols_of)
      .def("guards", guards_of)
      .def("result_sizes", result_sizes_of)
      .def("specialize", specialize_call, nb::arg().none(), nb::arg(), nb::arg());
  bind_builder(module);
}

}  // namespace ferrule::python
