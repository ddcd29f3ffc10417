// A plugin's engine, and the programs that it compiles.
#pragma once

#include <ferrule/engine.h>

#include <memory>
#include <mutex>
#include <vector>

#include "runtime/plan/captured_constant.h"
#include "runtime/plugin/kernel_table.h"

namespace ferrule {

class Driver;

struct Engine {
  Engine(const FrEngine& checked, const FrPlugin& plugin, const CustomOps& custom);

  FrEngine table;
  KernelTable ops;  // With no functions.
  Op as_op;         // What a program's run goes by, in errors and profiles.
};

// Nodes over values. A tensor tells its value by its storage, which is that value's alone.
struct Subgraph {
  struct Value {
    Tensor layout;
    bool is_constant;
    std::shared_ptr<CapturedConstant> constant;  // Only compiling needs it.
  };

  struct Node {
    const Op* op;
    Attrs attrs;
    std::vector<std::optional<Tensor>> inputs;
    std::vector<Tensor> outputs;
  };

  Device& device() const { return values[0].layout.device(); }

  std::vector<Value> values;  // The inputs, the outputs, and then the rest.
  size_t input_count;
  size_t output_count;
  std::vector<Node> nodes;
};

// Whether the device has an engine that takes the one node of the graph.
bool engine_claims(const Subgraph& graph);

class EngineExecutable {
 public:
  // Has the device's engine compile the graph. Calls must not overlap.
  explicit EngineExecutable(const Subgraph& graph);
  EngineExecutable(const EngineExecutable&) = delete;
  EngineExecutable& operator=(const EngineExecutable&) = delete;
  ~EngineExecutable();

  const Op& op() const { return engine_.as_op; }
  const Subgraph& graph() const { return graph_; }  // Without its constants.

  // An estimate, without packed weights. A plugin does not tell the size of what it compiled.
  int64_t held_bytes() const { return std::ssize(graph_.nodes) * kBytesPerNode; }

  // Waits for its turn among this program's runs.
  FrCode run(const FrCall* call, FrError* error);

 private:
  static constexpr int64_t kBytesPerNode = int64_t{16} << 10;

  Driver& driver_;
  const Engine& engine_;
  Subgraph graph_;
  std::vector<std::shared_ptr<Storage>> memory_;
  FrProgram* handle_ = nullptr;
  std::atomic<uint64_t> running_in_ = 0;
};

}  // namespace ferrule
