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

// What FrGraph.context points to while an engine compiles.
class Compilation {
 public:
  Compilation(const Subgraph& graph, const SubgraphConstants& constants)
      : graph_(graph), constants_(constants) {}

  const void* read_constant(uint64_t index) {
    const Tensor whole =
        storage_span(constant_at(index).data(), graph_.device().plugin().alignment());
    return (whole.device().is_host() ? whole : on_host_.emplace_back(download(whole)))
        .host_address();
  }

  FrBuffer hold_packed(const FrTensor& view, const char* format, int64_t size, int32_t* is_new) {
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
             " is not a constant");
    constants_[index]->rely_on_contents();
    return *constants_[index];
  }

  const Subgraph& graph_;
  const SubgraphConstants& constants_;
  std::vector<Tensor> on_host_;
};

// Runs `action(Compilation&)` for a plugin, which must get a code instead of an exception.
template <class Action>
FrCode with_compilation(const FrGraph* graph, FrError* error, Action action) noexcept {
  auto* compilation = static_cast<Compilation*>(graph->context);
  if (compilation == nullptr) return fr_fail(error, FR_INVALID_ARGUMENT, "only compile may ask");
  return catch_errors(error, [&] {
    try {
      action(*compilation);
    } catch (const Error&) {
      throw;
    } catch (const std::bad_alloc&) {
      throw;
    } catch (...) {
      compilation->interruption = std::current_exception();
      fail(ErrorKind::kDevice, "interrupted");
    }
  });
}

FrCode read_constant(const FrGraph* graph, int32_t value, const void** data, FrError* error) {
  return with_compilation(graph, error,
                          [&](auto& compilation) { *data = compilation.read_constant(value); });
}

FrCode hold_packed(const FrGraph* graph, const FrTensor* constant, const char* format, int64_t size,
                   FrBuffer* buffer, int32_t* is_new, FrError* error) {
  return with_compilation(graph, error, [&](auto& compilation) {
    *buffer = compilation.hold_packed(*constant, format, size, is_new);
  });
}

// An FrGraph and all that it points to.
class AbiGraph {
 public:
  AbiGraph(const Subgraph& subgraph, Compilation* compilation) {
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
             compilation,
             read_constant,
             hold_packed,
             subgraph.constant_bytes};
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
                      operands + node.inputs.size(), node.attrs.bytes.data()});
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

void compile_once(EngineExecutable& executable, const SubgraphConstants& constants) {
  const Subgraph& graph = executable.graph();
  const Engine& engine = *graph.device().plugin().engine();
  Compilation compilation(graph, constants);
  const AbiGraph arguments(graph, &compilation);
  FrProgram* handle = nullptr;
  try {
    graph.device().driver().call(engine.table.name, [&](FrError* error) {
      return engine.table.compile(&arguments.graph, &handle, error);
    });
  } catch (const Error&) {
    if (compilation.interruption) std::rethrow_exception(compilation.interruption);
    throw;
  }
  executable.adopt(handle, std::move(compilation.packed_weights));
}

}  // namespace

bool engine_claims(const Subgraph& graph) {
  Device& device = graph.device();
  const Engine* engine = device.plugin().engine();
  const Subgraph::Node& node = graph.nodes.at(0);
  if (engine == nullptr || device.plugin().kernels().is_disabled(*node.op)) return false;
  const auto is_empty = [](const Tensor& output) { return output.numel() == 0; };
  if (std::ranges::any_of(node.outputs, is_empty) || !is_declared(*engine, node)) return false;
  if (engine->table.claims == nullptr) return true;
  const AbiGraph arguments(graph, nullptr);
  bool answer = false;
  device.driver().call(engine->table.name, [&](FrError*) {
    answer = engine->table.claims(&arguments.graph) != 0;
    return FR_OK;
  });
  return answer;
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
