#include "funcs/fusion.h"

#include <algorithm>
#include <map>

#include "funcs/dtypes.h"
#include "funcs/launch.h"

namespace ferrule::cuda {
namespace {

constexpr int kNoGroup = -1;

std::span<const FrTensor* const> inputs_of(const FrNode& node) {
  return {node.inputs, static_cast<size_t>(node.input_count)};
}

bool has_same_shape(const FrTensor& a, const FrTensor& b) {
  return std::equal(a.shape, a.shape + a.rank, b.shape, b.shape + b.rank);
}

// For tensors of one shape.
bool is_same_view(const FrTensor& a, const FrTensor& b) {
  bool is_same = a.buffer == b.buffer && a.offset == b.offset && a.dtype == b.dtype;
  for (int axis = 0; axis < a.rank; ++axis) {
    is_same &= a.shape[axis] == 1 || a.strides[axis] == b.strides[axis];
  }
  return is_same;
}

// Nodes of one shape, each of which reads the others' results at its own position only.
struct FusionGroup {
  const FrTensor& shape() const { return *nodes[0]->outputs[0]; }

  // The arguments must fit their limit even if every result is stored, with 64-bit strides.
  bool has_space() const {
    constexpr size_t kMaxTensors = 64;
    constexpr size_t kNextNode = 4;
    const size_t bytes_each = 8 * (2 + std::max(shape().rank, 4));
    const size_t most = std::min(kMaxTensors, kMaxArgumentBytes / bytes_each - 2);
    return nodes.size() + outside_reads + kNextNode <= most;
  }

  std::vector<const FrNode*> nodes;
  size_t outside_reads = 0;
};

class Fuser {
 public:
  explicit Fuser(const FrGraph& graph)
      : graph_(graph), group_of_(graph.value_count, kNoGroup), is_stored_(graph.value_count) {
    std::fill_n(is_stored_.begin() + graph.input_count, graph.output_count, true);
    for (const FrNode* node : std::span(graph.nodes, graph.node_count)) assign_group(*node);
  }

  std::vector<FusedKernel> kernels() const {
    std::vector<FusedKernel> result;
    for (const FusionGroup& group : groups_) {
      if (FusedKernel kernel = generate(group); kernel.written > 0)
        result.push_back(std::move(kernel));
    }
    return result;
  }

 private:
  // The node joins the latest group of its shape, unless that runs before its inputs are ready.
  void assign_group(const FrNode& node) {
    const FrTensor& out = *node.outputs[0];
    int earliest = 0;
    for (const FrTensor* input : inputs_of(node)) {
      const FrTensor& whole = *graph_.values[input->buffer]->layout;
      const bool is_whole = has_same_shape(*input, whole) && is_same_view(*input, whole);
      earliest = std::max(earliest, group_of_[input->buffer] + (is_whole ? 0 : 1));
    }
    int& chosen = latest_.try_emplace({out.shape, out.shape + out.rank}, kNoGroup).first->second;
    if (chosen < earliest || !groups_[chosen].has_space()) {
      chosen = static_cast<int>(groups_.size());
      groups_.emplace_back();
    }
    groups_[chosen].nodes.push_back(&node);
    group_of_[out.buffer] = chosen;
    for (const FrTensor* input : inputs_of(node)) {
      if (group_of_[input->buffer] == chosen) continue;
      is_stored_[input->buffer] = true;
      ++groups_[chosen].outside_reads;
    }
  }

  // Variables are numbered by position, so that equal groups in a network share one kernel. All
  // loads come first and all stores last, since the compiler must assume that they could alias.
  FusedKernel generate(const FusionGroup& group) const {
    std::vector<const FrTensor*> tensors;
    for (const FrNode* node : group.nodes) {
      if (is_stored_[node->outputs[0]->buffer]) tensors.push_back(node->outputs[0]);
    }
    const size_t written = tensors.size();
    std::map<FrBuffer, std::string> results;
    std::string loads, steps, stores;
    const auto operand = [&](const FrTensor& input) {
      if (const auto made = results.find(input.buffer); made != results.end()) return made->second;
      const auto matches = [&](const FrTensor* other) { return is_same_view(input, *other); };
      const size_t index = std::ranges::find_if(tensors, matches) - tensors.begin();
      if (index == tensors.size()) {
        tensors.push_back(&input);
        loads += str_cat("  const auto x", index, " = at.template read<", type_name(input.dtype),
                         ">(", index, ");\n");
      }
      return str_cat("x", index);
    };
    for (size_t stored = 0; const FrNode* node : group.nodes) {
      const FrTensor& out = *node->outputs[0];
      const std::string name = str_cat("y", results.size());
      std::string operands;
      for (const FrTensor* input : inputs_of(*node)) {
        operands += str_cat(operands.empty() ? "" : ", ", operand(*input));
      }
      steps += str_cat("  const auto ", name, " = map<op::", node->op, ", ", type_name(out.dtype),
                       ">(", operands, ");\n");
      if (is_stored_[out.buffer]) stores += str_cat("  at.write(", stored++, ", ", name, ");\n");
      results[out.buffer] = name;
    }
    FusedKernel kernel{
        str_cat("struct Fused { template <class Accessor> static void run(const Accessor& at) {\n",
                loads, steps, stores, "}};\n"),
        {},
        written};
    for (const FrTensor* tensor : tensors) kernel.tensors.emplace_back(*tensor);
    return kernel;
  }

  const FrGraph& graph_;
  std::vector<int> group_of_;  // By value, as is the next.
  std::vector<bool> is_stored_;
  std::vector<FusionGroup> groups_;
  std::map<std::vector<int64_t>, int> latest_;  // Groups, by shape.
};

}  // namespace

std::vector<FusedKernel> fuse(const FrGraph& graph) { return Fuser(graph).kernels(); }

}  // namespace ferrule::cuda
