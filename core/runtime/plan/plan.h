// A plan: a recorded sequence of launches over planned memory, which runs without the front end.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "runtime/dispatch/fallback_cause.h"
#include "runtime/launch/executable.h"

namespace ferrule {

class PlanCapturer;

// Any number of threads may run one plan at once: each run has memory of its own.
class Plan {
 public:
  // The op runs on the CPU or, if the device is the CPU, in NumPy.
  struct Fallback {
    FallbackCause cause;
  };
  // The one input is copied into the one output, which is on any device.
  struct Transfer {};
  // A callback, given to `run`, fills the outputs.
  struct HostStep {
    size_t index;
  };
  using Action = std::variant<const Kernel*, SharedExecutable, Fallback, Transfer, HostStep>;

  using RunHostStep = std::function<void(size_t index, const Operands&, const Tensors& outputs)>;

  // The inputs have the shapes, strides and dtypes of those that it was recorded with.
  //
  // A long run checks for signals such as Ctrl-C, and throws what their handlers raise. It does so
  // only before its first write to an input, so that those writes happen all or not at all. Only a
  // wait for a stream, or a step that runs Python, can be interrupted after that.
  Tensors run(const Operands& inputs, const RunHostStep& run_host_step = {}) const;

  // The bytes that a run takes for all its temporaries.
  int64_t temporary_bytes() const { return temporary_bytes_; }

  // An estimate of the bytes that the plan keeps alive between runs: its steps, its share of its
  // executables, and its capture's buffers. Constants and packed weights, which plans share, are
  // left out.
  int64_t held_bytes() const;

  // Each step with its layouts and attributes, and each executable's nodes, for debugging and
  // tests. Plans that do the same work in the same memory have the same text.
  std::string describe() const;

 private:
  friend class CapturedPlan;
  friend class PlanCapturer;
  friend class PlanRecorder;
  class Run;

  // A storage that differs from run to run. The first slots are the inputs', and each run allocates
  // the rest.
  struct Slot {
    Device* device;
    int64_t size;
  };

  // A view of a slot or, if the layout has storage, of a constant. The offset into an input counts
  // from that input's first element.
  struct View {
    size_t slot;
    Tensor layout;
  };

  struct Step {
    bool is_launch() const {
      return std::holds_alternative<const Kernel*>(action) ||
             std::holds_alternative<SharedExecutable>(action);
    }

    Action action;
    const Op* op;
    Device* device;
    DType dtype;
    Attrs attrs;
    SmallVector<std::optional<View>, 2> inputs;
    SmallVector<View, 1> outputs;
    bool is_interruptible = false;  // The run may stop before it and, in an executable, during it.
  };

  std::vector<Slot> slots_;
  std::vector<Step> steps_;
  std::vector<View> results_;
  std::vector<size_t> written_inputs_;
  std::vector<size_t> distinct_fallbacks_;  // The first step of each op, device and cause.
  int64_t temporary_bytes_ = 0;
  int64_t step_bytes_ = 0;     // The part of held_bytes() that never changes.
  bool releases_gil_ = false;  // For the whole run, which is long and has no step that needs it.
  std::shared_ptr<PlanCapturer> capturer_;
};

}  // namespace ferrule
