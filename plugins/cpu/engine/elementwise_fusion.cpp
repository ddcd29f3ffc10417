// Elementwise nodes become the terms of one pass, which uses their kernels' own loops.
#include <algorithm>
#include <map>
#include <span>
#include <unordered_map>
#include <utility>

#include "engine/fused_loop.h"
#include "engine/lowering.h"

namespace ferrule::cpu::engine {
namespace {

std::span<const FrTensor* const> inputs_of(const FrNode* node) {
  return {node->inputs, node->inputs + node->input_count};
}

// A chain that follows a convolution keeps its order, for the sake of the next.
MemoryFormat format_of(const Builder& builder, const FusionGroup& chain) {
  for (const FrNode* node : chain.nodes) {
    for (const FrTensor* input : inputs_of(node)) {
      if (builder.is_channels_last(*input)) return MemoryFormat::kChannelsLast;
    }
  }
  return MemoryFormat::kContiguous;
}

bool is_one_element(const FrTensor& input) {
  for (int axis = 0; axis < input.rank; ++axis) {
    if (input.shape[axis] > 1 && input.strides[axis] != 0) return false;
  }
  return true;
}

// The loop for a node, and which input it repeats by itself, or -1.
std::pair<InnerLoop, int> choose_loop(const InnerLoops& loops, const FrNode& node) {
  if (loops.scalar_second != nullptr && is_one_element(*node.inputs[1]))
    return {loops.scalar_second, 1};
  if (loops.scalar_first != nullptr && is_one_element(*node.inputs[0]))
    return {loops.scalar_first, 0};
  return {loops.contiguous, -1};
}

}  // namespace

void lower_elementwise(Builder& builder, const FusionGroup& chain) {
  const MemoryFormat format = format_of(builder, chain);
  std::vector<FusedValue> terms;
  std::unordered_map<FrBuffer, int> computed;
  std::map<std::pair<View, bool>, int> reads;
  const auto term_for = [&](const FrTensor* input, bool is_single) {
    if (const auto found = computed.find(input->buffer); found != computed.end())
      return found->second;
    const auto [entry, is_new] =
        reads.emplace(std::pair(builder.read(input), is_single), terms.size());
    if (is_new)
      terms.push_back(
          {.dtype = input->dtype, .memory = entry->first.first, .is_single = is_single});
    return entry->second;
  };

  for (size_t i = 0; i < chain.nodes.size(); ++i) {
    const FrNode* node = chain.nodes[i];
    const FrTensor& output = *node->outputs[0];
    const ElementwiseOp& op = elementwise_ops().at(node->op);
    const auto [loop, repeated] =
        choose_loop(op.loops_for(node->inputs[0]->dtype, output.dtype), *node);
    FusedValue term = {.dtype = output.dtype, .loop = loop, .cost = op.cost};
    for (int j = 0; j < node->input_count; ++j)
      term.inputs.push_back(term_for(node->inputs[j], j == repeated));
    if (chain.is_needed_outside[i]) term.memory = builder.write(output, format);
    computed.emplace(output.buffer, terms.size());
    terms.push_back(std::move(term));
  }
  builder.add(make_fused_loop(std::move(terms), format));
}

}  // namespace ferrule::cpu::engine
