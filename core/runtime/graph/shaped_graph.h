// A SymbolicGraph with its formulas evaluated for one call.
#pragma once

#include <string>

#include "runtime/graph/symbolic_graph.h"
#include "runtime/launch/profiler.h"
#include "runtime/plan/engine_compiler.h"

namespace ferrule {

class ShapedGraph {
 public:
  using Node = SymbolicGraph::Node;
  using Step = SymbolicGraph::Step;

  // `sizes` are from ShapeProgram::evaluate, or empty for the call that was traced. Throws if an
  // array is too large, or a view leaves its value.
  ShapedGraph(const SymbolicGraph& graph, std::vector<int64_t> sizes);

  const SymbolicGraph& graph() const { return graph_; }
  int64_t size(const Formula& formula) const { return formula.at(sizes_); }

  // These have no storage.
  const Tensor& layout(size_t index) const { return layouts_[index]; }
  const Tensor& layout_of(size_t value) const { return layouts_[graph_.values[value].layout]; }

  // A layout as a view of the tensor that holds its value.
  Tensor view(size_t layout, const Tensor& buffer) const {
    return view(layout, buffer.storage, buffer.offset);
  }
  Tensor view(size_t layout, const std::shared_ptr<Storage>& storage, int64_t offset) const;

  Attrs attrs(const Node& node) const;

  // What the step's engine is given. `constants` gets those of its values.
  Subgraph subgraph(const Step& step, SubgraphConstants& constants) const;

  // The groups that the engine selects among the step's nodes, by their positions in it.
  NodeGroups select(const Step& step) const;

  // How the device would run an op or an update.
  bool is_offered(size_t node) const;
  bool is_claimed(size_t node) const;
  bool has_kernel(size_t node) const;
  Route route(size_t node) const;
  std::string fallback_cause(size_t node) const;

 private:
  Tensor placeholder(size_t value) const;
  Subgraph subgraph_of(size_t node) const;
  template <class Answer>
  Answer ask_dispatch(size_t node, Answer (*question)(const OpCall&)) const;

  const SymbolicGraph& graph_;
  std::vector<int64_t> sizes_;
  std::vector<Tensor> layouts_;
};

}  // namespace ferrule
