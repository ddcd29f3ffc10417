#include "runtime/dispatch/checking.h"

#include <deque>
#include <unordered_map>

#include "runtime/dispatch/dispatch.h"
#include "runtime/dispatch/transfer.h"
#include "runtime/tensor/embedder.h"

namespace ferrule {
namespace {

// Runs an op on the host. Ops such as fill need `out`, which is made like the device's output.
Tensors run_reference(OpCall call, std::span<const Tensor> outputs) {
  const Tensor out = empty(outputs[0].shape, outputs[0].dtype, embedder().host());
  call.out = &out;
  if (outputs.size() > 1 || is_data_dependent(InferContext(call).outputs[0])) call.out = nullptr;
  return dispatch(call);
}

// Create one before the launch, and call `compare` after it.
class LaunchCheck {
 public:
  // `graph` is an executable's, and null for a kernel.
  LaunchCheck(Device& device, const OpCall& call, const Subgraph* graph)
      : device_(device), call_(call), graph_(graph) {
    for (const Tensor* input : call.inputs) {
      inputs_.push_back(input != nullptr ? &copies_.emplace_back(download_strided(*input))
                                         : nullptr);
    }
  }

  void compare(const Tensors& outputs) {
    Tensors actual;
    for (const Tensor& output : outputs) actual.push_back(download_strided(output));
    const OpCall call{call_.op, inputs_, call_.attrs};
    const ReferenceCall reference{call, graph_ != nullptr
                                            ? run_reference_graph()
                                            : run_reference(call, {actual.data(), actual.size()})};
    embedder().compare(device_, actual, reference, nodes_);
  }

 private:
  Tensors run_reference_graph() {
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
          nodes_.emplace_back(ReferenceCall{call, run_reference(call, node.outputs)}).outputs;
      for (size_t index = 0; index < results.size(); ++index) {
        values[node.outputs[index].storage.get()] = results[index];
      }
    }
    Tensors outputs;
    for (size_t index = 0; index < graph_->output_count; ++index) {
      const Tensor& layout = graph_->values[graph_->input_count + index].layout;
      outputs.push_back(values.at(layout.storage.get()));
    }
    return outputs;
  }

  Device& device_;
  const OpCall& call_;
  const Subgraph* graph_;
  std::deque<Tensor> copies_;  // Taken before the launch, since a kernel may work in place.
  Operands inputs_;
  std::vector<ReferenceCall> nodes_;
};

// Whether the host can compute a reference.
bool can_check(const Device& device, const Op& op, const Subgraph* graph) {
  const auto is_custom = [](const Subgraph::Node& node) { return node.op->custom != nullptr; };
  return !device.is_host() && op.custom == nullptr &&
         (graph == nullptr || std::ranges::none_of(graph->nodes, is_custom));
}

template <class Callee>
void check_launch(const Callee& callee, const Subgraph* graph, Device& device, const OpCall& call,
                  Tensors& outputs) {
  std::optional<LaunchCheck> check;
  if (can_check(device, call.op, graph)) check.emplace(device, call, graph);
  launch(callee, device, call, outputs);
  if (check) check->compare(outputs);
}

}  // namespace

void launch_and_compare(const Kernel& kernel, Device& device, const OpCall& call,
                        Tensors& outputs) {
  check_launch(kernel, nullptr, device, call, outputs);
}

void launch_and_compare(const SharedExecutable& executable, Device& device, const OpCall& call,
                        Tensors& outputs) {
  check_launch(executable, &executable->graph(), device, call, outputs);
}

}  // namespace ferrule
