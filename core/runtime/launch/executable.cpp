#include "runtime/launch/executable.h"

#include <deque>
#include <exception>
#include <unordered_map>

#include "runtime/base/abi.h"
#include "runtime/base/platform.h"
#include "runtime/device/device.h"
#include "runtime/dispatch/transfer.h"
#include "runtime/launch/launch.h"
#include "runtime/tensor/views.h"

namespace ferrule {
namespace {

// What FrGraph.context points to while an engine compiles.
class Compilation {
 public:
  Compilation(const Subgraph& graph, std::vector<std::shared_ptr<Storage>>& held)
      : graph_(graph), held_(held) {}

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
    if (shared) return held_.emplace_back(shared)->block.buffer;
    const FrBuffer buffer = hold_idle_memory(size);
    packed[key] = held_.back();
    return buffer;
  }

  // The embedder's own exception, such as that of Ctrl-C, which is no failure of the engine's.
  std::exception_ptr interruption;

 private:
  FrBuffer hold_idle_memory(int64_t size) {
    FR_CHECK(size >= 0 && size <= kMaxBytes, kArgument, "cannot allocate ", size, " bytes");
    const Storage& storage = *held_.emplace_back(allocate_storage(graph_.device(), size));
    const StreamScheduler* scheduler = graph_.device().scheduler();
    if (scheduler != nullptr && !scheduler->is_idle(storage.block))
      graph_.device().wait_until_idle();
    return storage.block.buffer;
  }

  CapturedConstant& constant_at(uint64_t index) const {
    FR_CHECK(index < graph_.values.size() && graph_.values[index].constant, kArgument, "value ",
             index, " is not a constant");
    graph_.values[index].constant->rely_on_contents();
    return *graph_.values[index].constant;
  }

  const Subgraph& graph_;
  std::vector<std::shared_ptr<Storage>>& held_;
  std::vector<Tensor> on_host_;
};

template <class Action>
FrCode serve(const FrGraph* graph, FrError* error, Action action) noexcept {
  auto* compilation = static_cast<Compilation*>(graph->context);
  if (compilation == nullptr) return fr_fail(error, FR_INVALID_ARGUMENT, "only compile may ask");
  return as_code(error, [&] {
    try {
      action(*compilation);
    } catch (const Error&) {
      throw;
    } catch (...) {
      compilation->interruption = std::current_exception();
      fail(ErrorKind::kDevice, "interrupted");
    }
  });
}

FrCode read_constant(const FrGraph* graph, int32_t value, const void** data, FrError* error) {
  return serve(graph, error, [&](auto& compilation) { *data = compilation.read_constant(value); });
}

FrCode hold_packed(const FrGraph* graph, const FrTensor* constant, const char* format, int64_t size,
                   FrBuffer* buffer, int32_t* is_new, FrError* error) {
  return serve(graph, error, [&](auto& compilation) {
    *buffer = compilation.hold_packed(*constant, format, size, is_new);
  });
}

// An FrGraph and all that it points to.
class AbiGraph {
 public:
  AbiGraph(const Subgraph& subgraph, Compilation* compilation) {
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
             hold_packed};
  }

  FrGraph graph;

 private:
  const FrTensor* add(const Tensor& tensor) {
    FrTensor& described = tensors_.emplace_back(describe(tensor));
    described.buffer = index_of_.at(tensor.storage.get());
    return &described;
  }

  void add(const Subgraph::Node& node) {
    std::vector<const FrTensor*>& operands = operands_.emplace_back();
    for (const auto& input : node.inputs) operands.push_back(input ? add(*input) : nullptr);
    for (const Tensor& output : node.outputs) operands.push_back(add(output));
    nodes_.push_back({FR_NODE_SIZE, static_cast<int32_t>(node.inputs.size()),
                      static_cast<int32_t>(node.outputs.size()), node.op->name, operands.data(),
                      operands.data() + node.inputs.size(), node.attrs.bytes.data()});
    node_pointers_.push_back(&nodes_.back());
  }

  std::unordered_map<const Storage*, size_t> index_of_;
  std::deque<FrTensor> tensors_;
  std::deque<std::vector<const FrTensor*>> operands_;
  std::deque<FrValue> values_;
  std::deque<FrNode> nodes_;
  std::vector<const FrValue*> value_pointers_;
  std::vector<const FrNode*> node_pointers_;
};

bool is_declared(const Engine& engine, const Subgraph::Node& node) {
  OpCall call{*node.op, {}, node.attrs, node.outputs.data()};
  for (const auto& input : node.inputs) call.inputs.push_back(input ? &*input : nullptr);
  const DTypeSet dtypes = InferContext(call).dtypes();
  return std::ranges::any_of(engine.ops.candidates(*node.op),
                             [&](const Kernel& declared) { return declared.takes(call, dtypes); });
}

const Engine& engine_of(const Device& device) {
  FR_CHECK(device.plugin().engine(), kUnsupported, device.name(), " has no engine");
  return *device.plugin().engine();
}

}  // namespace

Engine::Engine(const FrEngine& checked, const FrPlugin& plugin, const CustomOps& custom)
    : table(checked),
      ops(plugin, custom, checked.register_ops, KernelTable::Declares::kOpsAlone),
      as_op{checked.name, 0, 0, nullptr} {}

bool engine_claims(const Subgraph& graph) {
  Device& device = graph.device();
  const Engine* engine = device.plugin().engine();
  const Subgraph::Node& node = graph.nodes.at(0);
  if (engine == nullptr || device.plugin().kernels().is_disabled(*node.op)) return false;
  const auto is_empty = [](const Tensor& output) { return output.numel() == 0; };
  if (std::ranges::any_of(node.outputs, is_empty) || !is_declared(*engine, node)) return false;
  if (engine->table.claims == nullptr) return true;
  const AbiGraph frame(graph, nullptr);
  bool answer = false;
  device.driver().call(engine->table.name, [&](FrError*) {
    answer = engine->table.claims(&frame.graph) != 0;
    return FR_OK;
  });
  return answer;
}

EngineExecutable::EngineExecutable(const Subgraph& graph)
    : driver_(graph.device().driver()), engine_(engine_of(graph.device())), graph_(graph) {
  for (Subgraph::Value& value : graph_.values) value.constant.reset();
  Compilation compilation(graph, memory_);
  const AbiGraph frame(graph, &compilation);
  try {
    driver_.call(op().name, [&](FrError* error) {
      return engine_.table.compile(&frame.graph, &handle_, error);
    });
  } catch (const Error&) {
    if (compilation.interruption) std::rethrow_exception(compilation.interruption);
    throw;
  }
}

EngineExecutable::~EngineExecutable() {
  driver_.call_if_ready([&] { engine_.table.destroy(driver_.handle(), handle_); });
}

// The lock holds the number of the process that took it, so a forked child, in which the thread
// that held it does not exist, finds it free.
FrCode EngineExecutable::run(const FrCall* call, FrError* error) {
  const uint64_t process = fork_depth() + 1;
  while (running_in_.exchange(process) == process) running_in_.wait(process);
  const FrCode code = engine_.table.run(handle_, call, error);
  running_in_ = 0;
  running_in_.notify_one();
  return code;
}

}  // namespace ferrule
