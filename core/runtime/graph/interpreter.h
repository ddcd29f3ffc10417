// Runs a graph's steps through dispatch, so they either compute or, under a recorder, become a
// plan.
#pragma once

#include <vector>

#include "runtime/graph/shaped_graph.h"

namespace ferrule {

// By liveness, it frees each buffer after its last use, and updates a dead one in place.
class GraphInterpreter {
 public:
  // A node or, if there is an executable, a subgraph.
  struct Instruction {
    size_t node = 0;
    const SymbolicGraph::Step* subgraph = nullptr;
    SharedExecutable executable = {};
  };

  // The values in `kept` stay readable after the run.
  GraphInterpreter(const ShapedGraph& shaped, std::vector<Instruction> instructions,
                   const SymbolicGraph::Indices& kept);

  // Gives a value that no instruction makes. Constants need none.
  void bind(size_t value, const Tensor& tensor, bool is_writable);

  void run();

  Tensor tensor(size_t value) { return tensor({value, graph_.values[value].layout}); }

 private:
  using Node = SymbolicGraph::Node;
  using View = SymbolicGraph::View;

  // Where a value is, if it is live.
  struct Buffer {
    std::shared_ptr<Storage> storage;
    int64_t offset = 0;
    size_t last_use = 0;
    bool is_writable = false;
  };

  Tensor tensor(const View& view);
  void for_each_read(const Instruction& instruction, const auto& visit) const;
  void run_subgraph(Instruction& instruction);
  void run_node(const Node& node);
  Tensor allocate(size_t value);
  Tensor target_of(const Node& node);
  Tensor window_of(const Node& update);
  bool is_whole(const View& view) const;
  bool is_last_use(size_t value) const;

  const ShapedGraph& shaped_;
  const SymbolicGraph& graph_;
  std::vector<Instruction> instructions_;
  size_t position_ = 0;
  std::vector<Buffer> buffers_;  // By value.
};

// A copy that the compiler inserts, which therefore must not count as fallback.
Tensor internal_copy(const Tensor& tensor);

// Runs those of the nodes that the values depend on, and returns the values. It waits for them, and
// throws if a launch failed. The nodes are in topological order.
std::vector<Tensor> evaluate(const ShapedGraph& shaped, const SymbolicGraph::Indices& nodes,
                             const SymbolicGraph::Indices& values);

}  // namespace ferrule
