#include "runtime/graph/specialize.h"

#include <ranges>
#include <unordered_set>
#include <utility>

#include "runtime/dispatch/builtins.h"
#include "runtime/graph/interpreter.h"
#include "runtime/plan/recorder.h"
#include "runtime/symbolic/sym_tensor.h"
#include "runtime/tensor/views.h"

namespace ferrule {
namespace {

using Indices = SymbolicGraph::Indices;
using Instruction = GraphInterpreter::Instruction;

// A plan holds no larger result of the prologue.
constexpr int64_t kMaxFoldedElements = int64_t{1} << 16;

// Splits the prologue into the values to compute now and the nodes to run in the plan.
Indices values_to_fold(const ShapedGraph& shaped, Indices& unfolded) {
  const SymbolicGraph& graph = shaped.graph();
  if (graph.prologue.empty()) return {};
  std::vector<bool> is_read(graph.values.size());  // By the plan.
  const auto mark_inputs = [&](size_t node) {
    for (const auto& input : graph.nodes[node].inputs) {
      if (input) is_read[input->value] = true;
    }
  };
  for (const size_t value : graph.prologue_results) is_read[value] = true;

  Indices folded;
  const auto is_too_large = [&](size_t value) {
    return is_read[value] && shaped.layout_of(value).numel() > kMaxFoldedElements;
  };
  for (const size_t index : std::views::reverse(graph.prologue)) {
    const SymbolicGraph::Node& node = graph.nodes[index];
    const bool is_uninitialized = node.kind == SymbolicGraph::Node::Kind::kEmpty;
    if (is_uninitialized ? is_read[node.outputs[0]]
                         : std::ranges::any_of(node.outputs, is_too_large)) {
      unfolded.push_back(index);
      mark_inputs(index);
      continue;
    }
    for (const size_t value : node.outputs) {
      if (is_read[value]) folded.push_back(value);
    }
  }
  std::ranges::reverse(unfolded);
  return folded;
}

std::vector<Instruction> compile_steps(const ShapedGraph& shaped, ExecutableCache& executables,
                                       Specialization& result) {
  std::vector<Instruction> instructions;
  const auto& steps = shaped.graph().steps;
  instructions.reserve(result.unfolded.size() + steps.size());
  for (const size_t node : result.unfolded) instructions.push_back({node});
  for (size_t index = 0; index < steps.size(); ++index) {
    const SymbolicGraph::Step& step = steps[index];
    if (step.is_subgraph) {
      try {
        instructions.push_back({0, &step, executables.find_or_compile(shaped, step)});
        continue;
      } catch (const Error& error) {
        result.engine_failures[index] = error.what();
      }
    }
    for (const size_t node : step.nodes) instructions.push_back({node});
  }
  return instructions;
}

// Makes the outputs alias as they would eagerly: each is an argument, or has its own memory.
Tensors materialize_results(const ShapedGraph& shaped, GraphInterpreter& interpreter,
                            const std::vector<Tensor>& arguments) {
  const SymbolicGraph& graph = shaped.graph();
  std::unordered_set<const Storage*> taken;
  for (const Tensor& argument : arguments) taken.insert(argument.storage.get());
  const auto unshared = [&](const Tensor& buffer) {
    const bool is_own =
        buffer.storage->is_placeholder() && taken.insert(buffer.storage.get()).second;
    return is_own ? buffer : internal_copy(buffer);
  };

  std::vector<Tensor> outputs;
  std::vector<std::pair<size_t, Tensor>> write_backs;
  for (const auto& [value, argument] : graph.outputs) {
    const Tensor buffer = interpreter.tensor(value);
    outputs.push_back(argument ? arguments[*argument] : unshared(buffer));
    if (argument && buffer.storage != outputs.back().storage) {
      write_backs.emplace_back(*argument, unshared(buffer));
    }
  }
  // The arguments are written last, since the copies above may read them.
  for (const auto& [argument, contents] : write_backs) {
    Tensor source = shaped.view(graph.arguments[argument].layout, contents);
    Tensor target = shaped.view(graph.arguments[argument].layout, arguments[argument]);
    for (size_t axis = 0; axis < target.rank(); ++axis) {
      if (target.strides[axis] == 0 && target.shape[axis] > 1)
        source.shape[axis] = target.shape[axis] = 1;
    }
    copy_into(source, target);
  }
  Tensors results;
  for (const auto& [output, layout] : graph.results) {
    results.emplace_back(shaped.view(layout, outputs[output]));
  }
  return results;
}

// A failure is reported when the graph is traced again.
bool holds(const SymbolicGraph::SelectionGuard& guard, const std::vector<int64_t>& sizes) {
  try {
    return ShapedGraph(*guard.query, sizes).select(guard.query->steps[0]) == guard.answer;
  } catch (const Error&) {
    return false;
  }
}

}  // namespace

std::vector<int64_t> inputs_of(const Operands& arrays, std::span<const int64_t> integers) {
  std::vector<int64_t> inputs;
  for (const Tensor* array : arrays) append_inputs(*array, inputs);
  inputs.insert(inputs.end(), integers.begin(), integers.end());
  return inputs;
}

std::variant<std::vector<int64_t>, ShapeProgram::Violation> match(const SymbolicGraph& graph,
                                                                  std::span<const int64_t> inputs) {
  std::vector<int64_t> sizes;
  if (auto violation = graph.shapes.evaluate(inputs, sizes)) return *std::move(violation);
  std::optional<ShapedGraph> shaped;
  try {
    shaped.emplace(graph, sizes);
  } catch (const Error& error) {
    return ShapeProgram::Violation{"each array is valid", error.what()};
  }
  for (const auto& [node, question, answer] : graph.device_guards) {
    const bool by_engine = question == SymbolicGraph::DeviceGuard::Question::kIsClaimed;
    if ((by_engine ? shaped->is_claimed(node) : shaped->has_kernel(node)) == answer) continue;
    const Op* op = graph.nodes[node].op;
    return ShapeProgram::Violation{
        str_cat(by_engine ? "the engine" : "a kernel", answer ? " takes " : " declines ",
                op ? op->name : "copy"),
        "the device"};
  }
  for (const SymbolicGraph::SelectionGuard& guard : graph.selection_guards) {
    if (!holds(guard, sizes)) {
      return ShapeProgram::Violation{"the engine selects the same groups", "the device"};
    }
  }
  return sizes;
}

Specialization specialize(const ShapedGraph& shaped, const Operands& arguments,
                          ExecutableCache& executables) {
  const SymbolicGraph& graph = shaped.graph();
  Specialization result;
  const Indices folded = values_to_fold(shaped, result.unfolded);
  const std::vector<Tensor> folded_data = evaluate(shaped, graph.prologue, folded);

  Indices kept;
  for (const SymbolicGraph::Output& output : graph.outputs) kept.push_back(output.value);
  GraphInterpreter interpreter(shaped, compile_steps(shaped, executables, result), kept);
  for (size_t index = 0; index < folded.size(); ++index) {
    result.folded_bytes += folded_data[index].storage->size;
    interpreter.bind(folded[index], folded_data[index], false);
  }

  PlanRecorder recorder(arguments, PlanRecorder::Kind::kGraph);
  recorder.reserve(graph.steps.size());
  std::vector<Tensor> spans;
  spans.reserve(arguments.size());
  for (const Tensor* argument : recorder.inputs()) {
    spans.push_back(storage_span(*argument, argument->device().plugin().alignment()));
    interpreter.bind(graph.arguments[spans.size() - 1].value, spans.back(), false);
  }
  for (const size_t index : graph.written_arguments) {
    interpreter.bind(graph.arguments[index].value, spans[index], true);
  }
  interpreter.run();
  result.plan = recorder.finish(materialize_results(shaped, interpreter, spans));
  return result;
}

}  // namespace ferrule
