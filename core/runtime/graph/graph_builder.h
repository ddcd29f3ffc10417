// Adds traced tensors and ops to a SymbolicGraph.
#pragma once

#include <map>
#include <set>
#include <unordered_map>

#include "runtime/graph/symbolic_graph.h"
#include "runtime/symbolic/tracer.h"

namespace ferrule {

// A value is named by its placeholder, and any view of that placeholder is a view of the value.
class GraphBuilder {
 public:
  // With no environment, every size must be a constant or is specialized.
  explicit GraphBuilder(std::shared_ptr<ShapeEnv> env) : env_(std::move(env)) {}

  Formula formula(const SymInt& size) const { return size.formula_in(env_.get()); }
  size_t layout(const SymTensor& tensor);

  size_t add_value(const SymTensor& placeholder, bool is_constant,
                   std::shared_ptr<CapturedConstant> constant);
  size_t value(const SymTensor& tensor) const;
  SymbolicGraph::View view(const SymTensor& tensor) { return {value(tensor), layout(tensor)}; }

  // `node` has all but these attributes, its inputs and its outputs.
  size_t add_node(SymbolicGraph::Node node, const SymAttrs& attrs,
                  const std::vector<std::optional<SymTensor>>& inputs,
                  const std::vector<SymTensor>& outputs);

  // Adds the one node of another graph with this environment, and its values, as a device guard.
  // It is left out if it has no symbols, or if an equal guard is there already.
  void add_device_guard(const SymbolicGraph& query, SymbolicGraph::DeviceGuard::Question question,
                        bool answer);

  // The same for the groups that an engine selected in the one step of another graph.
  void add_selection_guard(const SymbolicGraph& query, std::vector<SymbolicGraph::Indices> answer);

  // Adds the environment's program as it is now, and all that follows from the rest.
  SymbolicGraph finish();

  SymbolicGraph graph;

 private:
  size_t intern(const SymbolicGraph::Layout& layout);

  std::shared_ptr<ShapeEnv> env_;
  std::map<SymbolicGraph::Layout, size_t> layouts_;
  std::unordered_map<std::shared_ptr<Storage>, size_t> values_;
  std::set<std::vector<int64_t>> device_guards_;
};

}  // namespace ferrule
