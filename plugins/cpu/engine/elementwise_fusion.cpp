// Lowers a group of elementwise nodes to one fused loop, which calls their kernels' inner loops.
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

// A group that follows a convolution keeps its memory format, for the next convolution's sake.
MemoryFormat format_of(const Builder& builder, const FusionGroup& group) {
  for (const FrNode* node : group.nodes) {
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

// A node's inner loop, and a bit for each input that this loop takes as a scalar.
std::pair<InnerLoop, int> choose_loop(const InnerLoops& loops, const FrNode& node) {
  if (loops.scalar_second_and_third != nullptr && is_one_element(*node.inputs[1]) &&
      is_one_element(*node.inputs[2]))
    return {loops.scalar_second_and_third, 0b110};
  if (loops.scalar_second != nullptr && is_one_element(*node.inputs[1]))
    return {loops.scalar_second, 0b10};
  if (loops.scalar_first != nullptr && is_one_element(*node.inputs[0]))
    return {loops.scalar_first, 0b1};
  return {loops.contiguous, 0};
}

}  // namespace

void lower_elementwise(Builder& builder, const FusionGroup& group) {
  const MemoryFormat format = format_of(builder, group);
  std::vector<FusedValue> values;
  values.reserve(3 * group.nodes.size());  // Most ops have at most two loads.
  std::unordered_map<FrBuffer, int> computed;
  std::map<std::pair<View, bool>, int> loads;
  const auto value_for = [&](const FrTensor* input, bool is_scalar) {
    if (const auto found = computed.find(input->buffer); found != computed.end())
      return found->second;
    const auto [entry, is_new] =
        loads.emplace(std::pair(builder.read(input), is_scalar), values.size());
    if (is_new)
      values.push_back(
          {.dtype = input->dtype, .memory = entry->first.first, .is_scalar = is_scalar});
    return entry->second;
  };

  for (size_t i = 0; i < group.nodes.size(); ++i) {
    const FrNode* node = group.nodes[i];
    const FrTensor& output = *node->outputs[0];
    const ElementwiseOp& op = elementwise_ops().at(node->op);
    const auto [loop, scalar_inputs] =
        choose_loop(op.loops_for(node->inputs[0]->dtype, output.dtype), *node);
    FusedValue value = {.dtype = output.dtype, .loop = loop, .cost = op.cost};
    value.inputs.reserve(node->input_count);
    for (int j = 0; j < node->input_count; ++j)
      value.inputs.push_back(value_for(node->inputs[j], (scalar_inputs >> j & 1) != 0));
    if (group.escapes[i]) value.memory = builder.write(output, format);
    computed.emplace(output.buffer, values.size());
    values.push_back(std::move(value));
  }
  builder.add(make_fused_loop(std::move(values), format));
}

}  // namespace ferrule::cpu::engine
