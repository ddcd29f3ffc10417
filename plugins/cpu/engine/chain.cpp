// Elementwise nodes become the terms of one pass, which uses their kernels' own loops.
#include <algorithm>
#include <map>
#include <span>
#include <unordered_map>
#include <utility>

#include "engine/chain_pass.h"
#include "engine/lowering.h"

namespace ferrule::cpu::engine {
namespace {

std::span<const FrTensor* const> inputs_of(const FrNode* node) {
  return {node->inputs, node->inputs + node->input_count};
}

// A chain that follows a convolution keeps its order, for the sake of the next.
Order order_of(const Builder& builder, const Unit& chain) {
  for (const FrNode* node : chain.nodes) {
    for (const FrTensor* input : inputs_of(node)) {
      if (builder.lies_channels_last(*input)) return Order::kChannelsLast;
    }
  }
  return Order::kRowMajor;
}

}  // namespace

void lower_chain(Builder& builder, const Unit& chain) {
  const Order order = order_of(builder, chain);
  std::vector<Term> terms;
  std::unordered_map<FrBuffer, int> computed;
  std::map<View, int> reads;
  const auto term_for = [&](const FrTensor* input) {
    if (const auto found = computed.find(input->buffer); found != computed.end())
      return found->second;
    const auto [entry, is_new] = reads.emplace(builder.read(input), terms.size());
    if (is_new) terms.push_back({.dtype = input->dtype, .memory = entry->first});
    return entry->second;
  };

  for (size_t i = 0; i < chain.nodes.size(); ++i) {
    const FrNode* node = chain.nodes[i];
    const FrTensor& output = *node->outputs[0];
    const ElementwiseOp& op = elementwise_ops().at(node->op);
    Term term = {.dtype = output.dtype,
                 .loop = op.loops_for(node->inputs[0]->dtype, output.dtype).dense,
                 .cost = op.cost};
    for (const FrTensor* input : inputs_of(node)) term.inputs.push_back(term_for(input));
    if (chain.is_needed_outside[i]) term.memory = builder.write(output, order);
    computed.emplace(output.buffer, terms.size());
    terms.push_back(std::move(term));
  }
  builder.add(make_pass(std::move(terms), order));
}

}  // namespace ferrule::cpu::engine
