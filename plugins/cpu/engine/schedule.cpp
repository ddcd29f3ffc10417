#include "engine/schedule.h"

#include <algorithm>
#include <numeric>
#include <span>

#include "engine/builder.h"
#include "funcs/loops/elementwise.h"

namespace ferrule::cpu::engine {
namespace {

// A group runs only once all its inputs exist, so fusing keeps them live. This bounds how many, as
// in a running sum of a thousand matmuls.
constexpr int kMaxLiveInputs = 16;

// A union-find over node indices. A group has the index of its last node, and runs in that node's
// place.
class Scheduler {
 public:
  explicit Scheduler(const FrGraph& graph)
      : graph_(graph),
        producer_(graph.value_count, -1),
        parent_(graph.node_count),
        deadline_(graph.node_count, graph.node_count),
        live_inputs_(graph.node_count) {
    std::iota(parent_.begin(), parent_.end(), 0);
    for (int node = 0; node < graph.node_count; ++node) producer_[output_of(node)] = node;
    for (int node = 0; node < graph.node_count; ++node) set_deadlines(node);
    for (int node = 0; node < graph.node_count; ++node) fuse_producers(node);
  }

  std::vector<FusionGroup> groups() {
    std::vector<bool> escapes(graph_.value_count);
    std::fill_n(escapes.begin(), graph_.input_count + graph_.output_count, true);
    for (int node = 0; node < graph_.node_count; ++node) {
      for_each_producer(node, [&](int producer, const FrTensor& input) {
        if (group_of(producer) != group_of(node)) escapes[input.buffer] = true;
      });
    }
    std::vector<FusionGroup> result(graph_.node_count);
    for (int node = 0; node < graph_.node_count; ++node) {
      FusionGroup& group = result[group_of(node)];
      group.nodes.push_back(graph_.nodes[node]);
      group.escapes.push_back(escapes[output_of(node)]);
    }
    std::erase_if(result, [](const FusionGroup& group) { return group.nodes.empty(); });
    return result;
  }

 private:
  [[nodiscard]] FrBuffer output_of(int node) const {
    return graph_.nodes[node]->outputs[0]->buffer;
  }

  template <class Body>
  void for_each_producer(int node, const Body& body) const {
    const FrNode& reader = *graph_.nodes[node];
    for (const FrTensor* input : std::span(reader.inputs, reader.input_count)) {
      if (input != nullptr && producer_[input->buffer] >= 0) body(producer_[input->buffer], *input);
    }
  }

  int group_of(int node) {
    while (parent_[node] != node) node = parent_[node] = parent_[parent_[node]];
    return node;
  }

  void set_deadlines(int node) {
    for_each_producer(node, [&](int producer, const FrTensor& input) {
      const bool can_fuse = is_elementwise(*graph_.nodes[node]) &&
                            is_elementwise(*graph_.nodes[producer]) &&
                            is_whole_value(graph_, input);
      if (!can_fuse) deadline_[producer] = std::min(deadline_[producer], node);
    });
  }

  // Fuses each group that this node reads into the node's own, unless its result is needed sooner.
  void fuse_producers(int node) {
    for_each_producer(node, [&](int producer, const FrTensor& /*input*/) {
      const int group = group_of(producer);
      if (group == node) return;
      if (deadline_[group] > node && live_inputs_[group] < kMaxLiveInputs) {
        parent_[group] = node;
        deadline_[node] = std::min(deadline_[node], deadline_[group]);
        live_inputs_[node] += live_inputs_[group];
      } else {
        deadline_[group] = std::min(deadline_[group], node);
        ++live_inputs_[node];
      }
    });
  }

  const FrGraph& graph_;
  std::vector<int> producer_;  // The node that produces each value, or -1.
  std::vector<int> parent_;
  std::vector<int> deadline_;     // The first node that needs a result of this group in memory.
  std::vector<int> live_inputs_;  // How many of this group's inputs come from other groups.
};

}  // namespace

bool is_elementwise(const FrNode& node) { return elementwise_ops().contains(node.op); }

std::vector<FusionGroup> schedule(const FrGraph& graph) { return Scheduler(graph).groups(); }

}  // namespace ferrule::cpu::engine
