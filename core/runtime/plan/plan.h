// A fixed list of steps over planned memory: recorded once, replayed without the front end.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <variant>
#include <vector>

#include "runtime/plugin/kernel_table.h"

namespace ferrule {

class Capturer;
class EngineExecutable;

// Any number of threads may run one plan at once: each run has memory of its own.
class Plan {
 public:
  // The op goes to the CPU, or on the CPU to the embedder.
  struct Fallback {
    DTypeSet dtypes;
  };
  // The one input is copied into the one output, which is on any device.
  struct Transfer {};
  // The caller of `run` fills the outputs.
  struct HostStep {
    size_t index;
  };
  using Action =
      std::variant<const Kernel*, std::shared_ptr<EngineExecutable>, Fallback, Transfer, HostStep>;

  using RunHostStep = std::function<void(size_t index, const Operands&, const Tensors& outputs)>;

  // The inputs have the shapes, strides and dtypes of those it was recorded with.
  Tensors run(const Operands& inputs, const RunHostStep& run_host_step = {}) const;

  // The bytes that a run takes for all its temporaries.
  int64_t temporary_bytes() const { return temporary_bytes_; }

  // An estimate of the bytes that the plan keeps alive between runs: its steps, its executables and
  // its capture's buffers. Constants and packed weights, which plans share, are left out.
  int64_t held_bytes() const;

 private:
  friend class Capture;
  friend class Capturer;
  friend class Recorder;
  class Run;

  // A storage that differs from run to run. The first ones are the inputs', and the rest are new.
  struct Slot {
    Device* device;
    int64_t size;
  };

  // A view of a slot or, if the layout has storage, of a constant. The offset into an input counts
  // from its first element.
  struct View {
    size_t slot;
    Tensor layout;
  };

  struct Step {
    bool is_launch() const {
      return std::holds_alternative<const Kernel*>(action) ||
             std::holds_alternative<std::shared_ptr<EngineExecutable>>(action);
    }

    Action action;
    const Op* op;
    Device* device;
    DType dtype;
    Attrs attrs;
    std::vector<std::optional<View>> inputs;
    std::vector<View> outputs;
  };

  std::vector<Slot> slots_;
  std::vector<Step> steps_;
  std::vector<View> results_;
  std::vector<size_t> written_inputs_;
  std::vector<size_t> distinct_fallbacks_;  // The first step of each op, dtypes and device.
  int64_t temporary_bytes_ = 0;
  int64_t step_bytes_ = 0;          // The part of held_bytes() that never changes.
  bool blocks_throughout_ = false;  // It is long, and has no use for the embedder.
  std::shared_ptr<Capturer> capturer_;
};

}  // namespace ferrule
