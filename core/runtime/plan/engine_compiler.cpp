#include "runtime/plan/engine_compiler.h"

#include <exception>
#include <new>
#include <unordered_map>
#include <utility>

#include "runtime/dispatch/transfer.h"
#include "runtime/launch/abi_call.h"
#include "runtime/tensor/views.h"

namespace ferrule {
namespace {

// What FrGraph.context points to while an engine compiles, or while it makes a `selection`.
class GraphContext {
 public:
  GraphContext(const Subgraph& graph, const SubgraphConstants& constants,
               Selection* selection = nullptr)
      : graph_(graph), constants_(constants), selection_(selection) {}

  void add_group(const int32_t* nodes, int32_t count) {
    FR_CHECK(selection_ != nullptr, kArgument, "only select may add a group");
    selection_->add_group(nodes, count);
  }

  const void* read_constant(uint64_t index) {
    const Tensor whole =
        storage_span(constant_at(index).data(), graph_.device().plugin().alignment());
    return (whole.device().is_host() ? whole : on_host_.emplace_back(download(whole)))
        .host_address();
  }

  FrBuffer hold_packed(const FrTensor& view, const char* format, int64_t size, int32_t* is_new) {
    FR_CHECK(selection_ == nullptr, kArgument, "only compile may ask");
    const std::string key =
        str_cat(view.dtype, ' ', view.offset, Dims(view.shape, view.shape + view.rank),
                Dims(view.strides, view.strides + view.rank), size, ' ', format);
    auto& packed = constant_at(view.buffer).packed;
    std::erase_if(packed, [](const auto& entry) { return entry.second.expired(); });
    const std::shared_ptr<Storage> shared = packed[key].lock();
    *is_new = shared ? 0 : 1;
    if (shared) return packed_weights.emplace_back(shared)->block.buffer;
    const FrBuffer buffer = allocate_idle(size);
    packed[key] = packed_weights.back();
    return buffer;
  }

  std::vector<std::shared_ptr<Storage>> packed_weights;

  // An exception of the embedder's, such as KeyboardInterrupt, to rethrow once the engine returns.
  std::exception_ptr interruption;

 private:
  FrBuffer allocate_idle(int64_t size) {
    FR_CHECK(size >= 0 && size <= kMaxBytes, kArgument, "cannot allocate ", size, " bytes");
    const Storage& storage = *packed_weights.emplace_back(allocate_storage(graph_.device(), size));
    const StreamScheduler* scheduler = graph_.device().scheduler();
    if (scheduler != nullptr && !scheduler->is_idle(storage.block))
      graph_.device().wait_until_idle();
    return storage.block.buffer;
  }

  CapturedConstant& constant_at(uint64_t index) const {
    FR_CHECK(index < constants_.size() && constants_[index], kArgument, "value ", index,
             " is not a constant", selection_ != nullptr ? " input that select may read" : "");
    constants_[index]->rely_on_contents();
    return *constants_[index];
  }

  const Subgraph& graph_;
  const SubgraphConstants& constants_;
  Selection* selection_;
  std::vector<Tensor> on_host_;
};

// Runs `action(GraphContext&)` for a plugin, which must get a code instead of an exception.
template <class Action>
FrCode with_context(const FrGraph* graph, FrError* error, Action action) noexcept {
  auto* context = static_cast<GraphContext*>(graph->context);
  if (context == nullptr) return fr_fail(error, FR_INVALID_ARGUMENT, "claims may not ask");
  return catch_errors(error, [&] {
    try {
      action(*context);
    } catch (const Error&) {
      throw;
    } catch (const std::bad_alloc&) {
      throw;
    } catch (...) {
      context->interruption = std::current_exception();
      fail(ErrorKind::kDevice, "interrupted");
    }
  });
}

FrCode read_constant(const FrGraph* graph, int32_t value, const void** data, FrError* error) {
  return with_context(graph, error, [&](auto& context) { *data = context.read_constant(value); });
}

FrCode hold_packed(const FrGraph* graph, const FrTensor* constant, const char* format, int64_t size,
                   FrBuffer* buffer, int32_t* is_new, FrError* error) {
  return with_context(graph, error, [&](auto& context) {
    *buffer = context.hold_packed(*constant, format, size, is_new);
  });
}

FrCode add_group(const FrGraph* graph, const int32_t* nodes, int32_t count, FrError* error) {
  return with_context(graph, error, [&](auto& context) { context.add_group(nodes, count); });
}

// An FrGraph and all that it points to.
class AbiGraph {
 public:
  AbiGraph(const Subgraph& subgraph, GraphContext* context) {
    // The vectors never grow past this, so pointers into them stay valid.
    size_t operand_count = 0;
    for (const auto& node : subgraph.nodes)
      operand_count += node.inputs.size() + node.outputs.size();
    operands_.reserve(operand_count);
    tensors_.reserve(operand_count + subgraph.values.size());
    values_.reserve(subgraph.values.size());
    nodes_.reserve(subgraph.nodes.size());
    value_pointers_.reserve(subgraph.values.size());
    node_pointers_.reserve(subgraph.nodes.size());
    for (const Subgraph::Value& value : subgraph.values) {
      index_of_[value.layout.storage.get()] = values_.size();
      values_.push_back({FR_VALUE_SIZE, add(value.layout), value.is_constant ? 1 : 0});
      value_pointers_.push_back(&values_.back());
    }
    for (const Subgraph::Node& node : subgraph.nodes) add(node);
    graph = {FR_GRAPH_SIZE,
             static_cast<int32_t>(nodes_.size()),
             static_cast<int32_t>(values_.size()),
             static_cast<int32_t>(subgraph.input_count),
             static_cast<int32_t>(subgraph.output_count),
             subgraph.device().driver().handle(),
             node_pointers_.data(),
             value_pointers_.data(),
             context,
             read_constant,
             hold_packed,
             subgraph.constant_bytes,
             add_group};
  }

  FrGraph graph;

 private:
  const FrTensor* add(const Tensor& tensor) {
    FrTensor& abi = tensors_.emplace_back(to_abi(tensor));
    abi.buffer = index_of_.at(tensor.storage.get());
    return &abi;
  }

  void add(const Subgraph::Node& node) {
    const FrTensor* const* operands = operands_.data() + operands_.size();
    for (const auto& input : node.inputs) operands_.push_back(input ? add(*input) : nullptr);
    for (const Tensor& output : node.outputs) operands_.push_back(add(output));
    nodes_.push_back({FR_NODE_SIZE, static_cast<int32_t>(node.inputs.size()),
                      static_cast<int32_t>(node.outputs.size()), node.op->name, operands,
                      operands + node.inputs.size(), node.attrs.bytes.data(), node.group_size});
    node_pointers_.push_back(&nodes_.back());
  }

  std::unordered_map<const Storage*, size_t> index_of_;
  std::vector<FrTensor> tensors_;
  std::vector<const FrTensor*> operands_;
  std::vector<FrValue> values_;
  std::vector<FrNode> nodes_;
  std::vector<const FrValue*> value_pointers_;
  std::vector<const FrNode*> node_pointers_;
};

bool is_declared(const Engine& engine, const Subgraph::Node& node) {
  OpCall call{*node.op, {}, node.attrs, node.outputs.data()};
  for (const auto& input : node.inputs) call.inputs.push_back(input ? &*input : nullptr);
  const DTypeSet dtypes = InferContext(call).dtypes();
  return std::ranges::any_of(engine.ops.candidates(*node.op), [&](const Kernel& declared) {
    return declared.takes(call.op, call.attrs, dtypes);
  });
}

// Calls `function(table, graph, error)`, which is `compile` or `select`.
template <class Function>
void call_engine(const Subgraph& graph, GraphContext& context, Function function) {
  const FrEngine& table = graph.device().plugin().engine()->table;
  const AbiGraph arguments(graph, &context);
  try {
    graph.device().driver().call(
        table.name, [&](FrError* error) { return function(table, &arguments.graph, error); });
  } catch (const Error&) {
    if (context.interruption) std::rethrow_exception(context.interruption);
    throw;
  }
}

void compile_once(EngineExecutable& executable, const SubgraphConstants& constants) {
  GraphContext context(executable.graph(), constants);
  FrProgram* handle = nullptr;
  call_engine(executable.graph(), context,
              [&](const FrEngine& table, const FrGraph* graph, FrError* error) {
                return table.compile(graph, &handle, error);
              });
  executable.adopt(handle, std::move(context.packed_weights));
}

}  // namespace

bool is_offered(const Device& device, const Subgraph::Node& node) {
  const Engine* engine = device.plugin().engine();
  if (engine == nullptr || device.plugin().kernels().is_disabled(*node.op)) return false;
  const auto is_empty = [](const Tensor& output) { return output.numel() == 0; };
  return std::ranges::none_of(node.outputs, is_empty) && is_declared(*engine, node);
}

bool engine_claims(const Subgraph& graph) {
  Device& device = graph.device();
  if (!is_offered(device, graph.nodes.at(0))) return false;
  const Engine* engine = device.plugin().engine();
  if (engine->table.claims == nullptr) return engine->table.select == nullptr;
  const AbiGraph arguments(graph, nullptr);
  bool answer = false;
  device.driver().call(engine->table.name, [&](FrError*) {
    answer = engine->table.claims(&arguments.graph) != 0;
    return FR_OK;
  });
  return answer;
}

NodeGroups engine_selects(const Subgraph& graph, const SubgraphConstants& constants) {
  const Device& device = graph.device();
  const Engine* engine = device.plugin().engine();
  const auto may_see = [&](const Subgraph::Node& node) { return is_offered(device, node); };
  if (engine == nullptr || engine->table.select == nullptr) return {};
  if (!std::ranges::all_of(graph.nodes, may_see)) return {};
  Selection selection(graph);
  GraphContext context(graph, constants, &selection);
  call_engine(graph, context, [](const FrEngine& table, const FrGraph* whole, FrError* error) {
    return table.select(whole, error);
  });
  if (context.interruption) std::rethrow_exception(context.interruption);
  return selection.finish();
}

SharedExecutable compile_subgraph(Subgraph graph, const SubgraphConstants& constants) {
  Device& device = graph.device();
  FR_CHECK(device.plugin().engine(), kUnsupported, device.name(), " has no engine");
  auto executable = std::make_shared<EngineExecutable>(std::move(graph));
  try {
    compile_once(*executable, constants);
    return executable;
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::kOutOfMemory) throw;
  }
  device.empty_cache();
  compile_once(*executable, constants);
  return executable;
}

}  // namespace ferrule
