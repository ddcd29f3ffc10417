#include "runtime/dispatch/checking.h"

#include <unordered_map>

#include "runtime/device/device.h"
#include "runtime/dispatch/dispatch.h"
#include "runtime/dispatch/transfer.h"
#include "runtime/tensor/embedder.h"

namespace ferrule {
namespace {

// Runs an op on the host. Some are told by `out` what to make, but that has to be known beforehand.
Tensors run_like(OpCall call, std::span<const Tensor> outputs) {
  const Tensor out = empty(outputs[0].shape, outputs[0].dtype, embedder().host());
  call.out = &out;
  if (outputs.size() > 1 || is_data_dependent(InferContext(call).outputs[0])) call.out = nullptr;
  return dispatch(call);
}

}  // namespace

bool can_check(const Device& device, const Op& op, const Subgraph* graph) {
  const auto is_custom = [](const Subgraph::Node& node) { return node.op->custom != nullptr; };
  return !device.is_host() && op.custom == nullptr &&
         (graph == nullptr || std::ranges::none_of(graph->nodes, is_custom));
}

LaunchCheck::LaunchCheck(Device& device, const OpCall& call, const Subgraph* graph)
    : device_(device), call_(call), graph_(graph) {
  for (const Tensor* input : call.inputs) {
    inputs_.push_back(input != nullptr ? &copies_.emplace_back(download_as_is(*input)) : nullptr);
  }
}

void LaunchCheck::compare(const Tensors& outputs) {
  Tensors actual;
  for (const Tensor& output : outputs) actual.push_back(download_as_is(output));
  const OpCall call{call_.op, inputs_, call_.attrs};
  const HostCall repeat{
      call, graph_ != nullptr ? repeat_graph() : run_like(call, {actual.data(), actual.size()})};
  embedder().compare(device_, actual, repeat, nodes_);
}

Tensors LaunchCheck::repeat_graph() {
  std::unordered_map<const Storage*, Tensor> values;
  for (size_t index = 0; index < graph_->input_count; ++index) {
    values[graph_->values[index].layout.storage.get()] = *inputs_[index];
  }
  for (const Subgraph::Node& node : graph_->nodes) {
    OpCall call{*node.op, {}, node.attrs};
    for (const auto& input : node.inputs) {
      call.inputs.push_back(input ? &copies_.emplace_back(*input) : nullptr);
      if (!input) continue;
      const Tensor& value = values.at(input->storage.get());
      copies_.back().storage = value.storage;
      copies_.back().offset += value.offset;
    }
    const Tensors& results =
        nodes_.emplace_back(HostCall{call, run_like(call, node.outputs)}).outputs;
    for (size_t index = 0; index < results.size(); ++index) {
      values[node.outputs[index].storage.get()] = results[index];
    }
  }
  Tensors outputs;
  for (size_t index = 0; index < graph_->output_count; ++index) {
    outputs.push_back(values.at(graph_->values[graph_->input_count + index].layout.storage.get()));
  }
  return outputs;
}

}  // namespace ferrule
