#include "engine/schedule.h"

#include <algorithm>
#include <numeric>
#include <span>

#include "engine/builder.h"
#include "funcs/loops/elementwise.h"

namespace ferrule::cpu::engine {
namespace {

// A chain runs only once all that it reads exists. This bounds how many results wait for it, as in
// a running sum of a thousand products.
constexpr int kMaxAwaited = 16;

// Nodes go by their index. A unit runs in the place of its last node, and goes by that one's.
class Scheduler {
 public:
  explicit Scheduler(const FrGraph& graph)
      : graph_(graph),
        writer_(graph.value_count, -1),
        joined_to_(graph.node_count),
        deadline_(graph.node_count, graph.node_count),
        awaited_(graph.node_count) {
    std::iota(joined_to_.begin(), joined_to_.end(), 0);
    for (int node = 0; node < graph.node_count; ++node) writer_[output_of(node)] = node;
    for (int node = 0; node < graph.node_count; ++node) set_deadlines(node);
    for (int node = 0; node < graph.node_count; ++node) join_writers(node);
  }

  std::vector<FusionGroup> units() {
    std::vector<bool> escapes(graph_.value_count);
    std::fill_n(escapes.begin(), graph_.input_count + graph_.output_count, true);
    for (int node = 0; node < graph_.node_count; ++node) {
      for_each_writer(node, [&](int writer, const FrTensor& input) {
        if (unit_of(writer) != unit_of(node)) escapes[input.buffer] = true;
      });
    }
    std::vector<FusionGroup> result(graph_.node_count);
    for (int node = 0; node < graph_.node_count; ++node) {
      FusionGroup& unit = result[unit_of(node)];
      unit.nodes.push_back(graph_.nodes[node]);
      unit.is_needed_outside.push_back(escapes[output_of(node)]);
    }
    std::erase_if(result, [](const FusionGroup& unit) { return unit.nodes.empty(); });
    return result;
  }

 private:
  [[nodiscard]] FrBuffer output_of(int node) const {
    return graph_.nodes[node]->outputs[0]->buffer;
  }

  template <class Body>
  void for_each_writer(int node, const Body& body) const {
    const FrNode& reader = *graph_.nodes[node];
    for (const FrTensor* input : std::span(reader.inputs, reader.input_count)) {
      if (input != nullptr && writer_[input->buffer] >= 0) body(writer_[input->buffer], *input);
    }
  }

  int unit_of(int node) {
    while (joined_to_[node] != node) node = joined_to_[node] = joined_to_[joined_to_[node]];
    return node;
  }

  void set_deadlines(int node) {
    for_each_writer(node, [&](int writer, const FrTensor& input) {
      const bool can_chain = is_elementwise(*graph_.nodes[node]) &&
                             is_elementwise(*graph_.nodes[writer]) && is_whole(graph_, input);
      if (!can_chain) deadline_[writer] = std::min(deadline_[writer], node);
    });
  }

  // Puts off each unit that this node reads until the node runs, if nothing needs it sooner.
  void join_writers(int node) {
    for_each_writer(node, [&](int writer, const FrTensor& /*input*/) {
      const int unit = unit_of(writer);
      if (unit == node) return;
      if (deadline_[unit] > node && awaited_[unit] < kMaxAwaited) {
        joined_to_[unit] = node;
        deadline_[node] = std::min(deadline_[node], deadline_[unit]);
        awaited_[node] += awaited_[unit];
      } else {
        deadline_[unit] = std::min(deadline_[unit], node);
        ++awaited_[node];
      }
    });
  }

  const FrGraph& graph_;
  std::vector<int> writer_;  // Of each value, or -1.
  std::vector<int> joined_to_;
  std::vector<int> deadline_;  // The first node that needs a result of this unit in memory.
  std::vector<int> awaited_;   // How many times this unit reads the results of others.
};

}  // namespace

bool is_elementwise(const FrNode& node) { return elementwise_ops().contains(node.op); }

std::vector<FusionGroup> schedule(const FrGraph& graph) { return Scheduler(graph).units(); }

}  // namespace ferrule::cpu::engine
