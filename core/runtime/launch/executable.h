// A subgraph, and the executable that an engine compiled it into.
#pragma once

#include <ferrule/engine.h>

#include <atomic>
#include <memory>
#include <optional>
#include <vector>

#include "runtime/device/device.h"
#include "runtime/tensor/op_call.h"

namespace ferrule {

// Each value has a placeholder storage of its own, and the nodes' tensors are views of those.
struct Subgraph {
  struct Value {
    Tensor layout;
    bool is_constant;
  };

  struct Node {
    const Op* op;
    Attrs attrs;
    std::vector<std::optional<Tensor>> inputs;
    std::vector<Tensor> outputs;
    int32_t group_size = 0;  // As in FrNode.
  };

  Device& device() const { return values[0].layout.device(); }

  std::vector<Value> values;  // The inputs, the outputs, and then the intermediates.
  size_t input_count;
  size_t output_count;
  std::vector<Node> nodes;
  int64_t constant_bytes = 0;  // As in FrGraph.
};

// Owns an FrProgram. See compile_subgraph.
class EngineExecutable {
 public:
  // The graph's device has an engine.
  explicit EngineExecutable(Subgraph graph);
  EngineExecutable(const EngineExecutable&) = delete;
  EngineExecutable& operator=(const EngineExecutable&) = delete;
  ~EngineExecutable();

  // Takes over what the engine compiled. Called once, before the first run.
  void adopt(FrProgram* handle, std::vector<std::shared_ptr<Storage>> packed_weights) noexcept;

  const Op& op() const { return engine_.as_op; }
  const Subgraph& graph() const { return graph_; }

  // An estimate, without packed weights. A plugin does not tell the size of what it compiled.
  int64_t held_bytes() const { return std::ssize(graph_.nodes) * kBytesPerNode; }

  // The sum of its nodes' inputs, up to kMaxBytes: a measure of the work in a run.
  int64_t bytes_read() const { return bytes_read_; }

  // Calls FrEngine.run, once no other thread is running this executable.
  FrCode run(const FrCall* call, FrError* error);

 private:
  static constexpr int64_t kBytesPerNode = int64_t{8} << 10;

  Subgraph graph_;
  Driver& driver_;
  const Engine& engine_;
  int64_t bytes_read_ = 0;
  std::vector<std::shared_ptr<Storage>> packed_weights_;
  std::optional<FrProgram*> handle_;  // A plugin may use null as a handle.
  std::atomic<uint64_t> lock_ = 0;
};

using SharedExecutable = std::shared_ptr<EngineExecutable>;

}  // namespace ferrule
