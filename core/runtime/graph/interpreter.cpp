#include "runtime/graph/interpreter.h"

#include <ranges>
#include <utility>

#include "runtime/dispatch/builtins.h"
#include "runtime/dispatch/dispatch.h"
#include "runtime/dispatch/interop.h"
#include "runtime/dispatch/transfer.h"
#include "runtime/plan/recorder.h"
#include "runtime/tensor/embedder.h"
#include "runtime/tensor/views.h"

namespace ferrule {
namespace {

void record_step(Plan::Action action, const Op& op, const Operands& inputs,
                 const Tensors& outputs) {
  FR_CHECK(PlanRecorder::current(), kArgument, op.name, ": no plan is being recorded");
  const DType dtype = outputs.empty() ? DType::kBool : outputs[0].dtype;
  PlanRecorder::current()->record(std::move(action), {op, inputs}, outputs, dtype);
}

// A symbolic size as a scalar operand. The fill kernel took the traced value but declines this one,
// and making an operand never counts as fallback.
void upload_size(const Attrs& attrs, const Tensor& target) {
  const Tensor on_host = empty({}, target.dtype, embedder().host());
  dispatch({fill_op(), {}, attrs, &on_host});
  transfer(on_host, target);
}

}  // namespace

void GraphInterpreter::for_each_read(const Instruction& instruction, const auto& visit) const {
  if (instruction.subgraph != nullptr) {
    std::ranges::for_each(instruction.subgraph->reads, visit);
    return;
  }
  for (const auto& input : graph_.nodes[instruction.node].inputs) {
    if (input) visit(input->value);
  }
}

GraphInterpreter::GraphInterpreter(const ShapedGraph& shaped, std::vector<Instruction> instructions,
                                   const SymbolicGraph::Indices& kept)
    : shaped_(shaped),
      graph_(shaped.graph()),
      instructions_(std::move(instructions)),
      buffers_(graph_.values.size()) {
  for (size_t at = 0; at < instructions_.size(); ++at) {
    for_each_read(instructions_[at], [&](size_t value) { buffers_[value].last_use = at; });
  }
  for (const size_t value : kept) buffers_[value].last_use = instructions_.size();
}

void GraphInterpreter::bind(size_t value, const Tensor& tensor, bool is_writable) {
  buffers_[value] = {tensor.storage, tensor.offset, buffers_[value].last_use, is_writable};
}

Tensor GraphInterpreter::tensor(const View& view) {
  const Buffer& buffer = buffers_[view.value];
  if (!buffer.storage) {
    const auto& [layout, device, is_constant, constant] = graph_.values[view.value];
    FR_CHECK(constant, kArgument, "value ", view.value,
             " of the graph is read before it is written");
    bind(view.value, storage_span(constant->data(), device->plugin().alignment()), false);
  }
  return shaped_.view(view.layout, buffer.storage, buffer.offset);
}

void GraphInterpreter::run() {
  while (position_ < instructions_.size()) {
    const size_t first = position_;
    Instruction& instruction = instructions_[first];
    instruction.subgraph ? run_subgraph(instruction) : run_node(graph_.nodes[instruction.node]);
    ++position_;
    for (size_t at = first; at < position_; ++at) {
      for_each_read(instructions_[at], [&](size_t value) {
        if (buffers_[value].last_use < position_) buffers_[value].storage.reset();
      });
    }
  }
}

void GraphInterpreter::run_subgraph(Instruction& instruction) {
  SmallVector<Tensor, 16> reads;
  reads.reserve(instruction.subgraph->reads.size());
  Operands inputs;
  inputs.reserve(instruction.subgraph->reads.size());
  for (const size_t value : instruction.subgraph->reads)
    inputs.push_back(&reads.emplace_back(tensor(value)));
  Tensors outputs;
  outputs.reserve(instruction.subgraph->outputs.size());
  for (const size_t value : instruction.subgraph->outputs) outputs.push_back(allocate(value));
  const Op& op = instruction.executable->op();
  record_step(std::move(instruction.executable), op, inputs, outputs);
}

void GraphInterpreter::run_node(const Node& node) {
  SmallVector<Tensor, 5> views;
  views.reserve(node.inputs.size());
  Operands inputs;
  for (const auto& input : node.inputs) {
    inputs.push_back(input ? &views.emplace_back(tensor(*input)) : nullptr);
  }
  if (node.kind == Node::Kind::kEmpty) {
    allocate(node.outputs[0]);
  } else if (node.kind == Node::Kind::kTransfer) {
    transfer(*inputs[0], allocate(node.outputs[0]));
  } else if (node.kind == Node::Kind::kUpdate) {
    copy_into(*inputs[1], window_of(node));
  } else if (node.kind == Node::Kind::kHostStep) {
    static const Op op{"host_step", 0, 0, nullptr};
    Tensors outputs;
    for (const size_t value : node.outputs) outputs.push_back(allocate(value));
    record_step(Plan::HostStep{node.host_step}, op, inputs, outputs);
  } else if (node.outputs.size() == 1) {
    const Tensor out = target_of(node);
    const Attrs attrs = shaped_.attrs(node);
    const OpCall call{*node.op, inputs, attrs, &out};
    const bool is_size = node.op == &fill_op() && out.rank() == 0 && !node.symbolic_attrs.empty();
    if (is_size && !has_kernel(call)) {
      upload_size(attrs, out);
    } else {
      dispatch(call);
    }
  } else {
    const Tensors results = dispatch({*node.op, inputs, shaped_.attrs(node)});
    for (size_t index = 0; index < node.outputs.size(); ++index) {
      bind(node.outputs[index], results[index], true);
    }
  }
}

Tensor GraphInterpreter::allocate(size_t value) {
  Tensor result = shaped_.layout_of(value);
  result.storage = allocate_storage(*graph_.values[value].device, result.bytes());
  bind(value, result, true);
  return result;
}

// The node's `out`. If only the next update reads the result, that is the update's window.
Tensor GraphInterpreter::target_of(const Node& node) {
  const size_t result = node.outputs[0];
  const size_t next = position_ + 1;
  if (buffers_[result].last_use == next && next < instructions_.size() &&
      !instructions_[next].subgraph) {
    const Node& following = graph_.nodes[instructions_[next].node];
    if (following.kind == Node::Kind::kUpdate) {
      const View window = following.inputs[0].value_or(View());
      const View source = following.inputs[1].value_or(View());
      if (source.value == result && window.value != result && is_whole(source) &&
          shaped_.layout(source.layout).shape == shaped_.layout_of(result).shape) {
        ++position_;
        return window_of(following);
      }
    }
  }
  if (node.op->traits.updates_input) {
    const View x = node.inputs[0].value_or(View());
    if (is_whole(x) && is_last_use(x.value)) {
      bind(result, tensor(x), true);
      return tensor(result);
    }
  }
  return allocate(result);
}

Tensor GraphInterpreter::window_of(const Node& update) {
  const View window = update.inputs[0].value_or(View());
  const size_t result = update.outputs[0];
  const Tensor base = tensor(window.value);
  bind(result, is_last_use(window.value) ? base : internal_copy(base), true);
  return tensor({result, window.layout});
}

// Whether it is the value itself or a reshape of it.
bool GraphInterpreter::is_whole(const View& view) const {
  const Tensor& part = shaped_.layout(view.layout);
  const Tensor& whole = shaped_.layout_of(view.value);
  return part.dtype == whole.dtype && part.is_contiguous() && part.numel() == whole.numel();
}

bool GraphInterpreter::is_last_use(size_t value) const {
  return buffers_[value].is_writable && buffers_[value].last_use == position_;
}

Tensor internal_copy(const Tensor& tensor) {
  Tensor copy = empty(tensor.shape, tensor.dtype, tensor.device());
  has_copy_kernel(tensor, copy) ? copy_into(tensor, copy) : transfer(tensor, copy);
  return copy;
}

std::vector<Tensor> evaluate(const ShapedGraph& shaped, const SymbolicGraph::Indices& nodes,
                             const SymbolicGraph::Indices& values) {
  if (values.empty()) return {};
  std::vector<bool> is_needed(shaped.graph().values.size());
  for (const size_t value : values) is_needed[value] = true;
  std::vector<GraphInterpreter::Instruction> instructions;
  for (const size_t index : std::views::reverse(nodes)) {
    const SymbolicGraph::Node& node = shaped.graph().nodes[index];
    if (std::ranges::none_of(node.outputs,
                             [&](size_t value) -> bool { return is_needed[value]; })) {
      continue;
    }
    instructions.push_back({index});
    for (const auto& input : node.inputs) {
      if (input) is_needed[input->value] = true;
    }
  }
  std::ranges::reverse(instructions);

  GraphInterpreter interpreter(shaped, std::move(instructions), values);
  interpreter.run();
  std::vector<Tensor> results;
  results.reserve(values.size());
  for (const size_t value : values)
    wait_until_written(results.emplace_back(interpreter.tensor(value)));
  return results;
}

}  // namespace ferrule
