// Records kernel launches into a plan instead of running them.
#pragma once

#include <memory>
#include <unordered_map>
#include <vector>

#include "runtime/dispatch/plan_hooks.h"
#include "runtime/plan/plan.h"
#include "runtime/tensor/dispatch_mode.h"

namespace ferrule {

// While one exists, it is its thread's DispatchMode::recorder. Recorders nest.
class PlanRecorder final : public LaunchRecorder {
 public:
  enum class Kind : uint8_t {
    kDecomposition,  // It only reads its inputs, and never leaves the device.
    kGraph,          // It may write to its inputs, read constants and fall back.
  };

  // There is no other kind of LaunchRecorder.
  static PlanRecorder* current() { return static_cast<PlanRecorder*>(dispatch_mode.recorder); }

  PlanRecorder(const Operands& inputs, Kind kind);
  PlanRecorder(const PlanRecorder&) = delete;
  PlanRecorder& operator=(const PlanRecorder&) = delete;
  ~PlanRecorder() override { dispatch_mode.recorder = outer_; }

  // Makes room for about this many steps.
  void reserve(size_t steps);

  // Placeholders with the layouts of the inputs.
  Operands inputs() const;

  void record(Plan::Action action, const OpCall& call, const Tensors& outputs, DType dtype);

  void record_kernel(const Kernel& kernel, const OpCall& call, const Tensors& outputs,
                     DType dtype) override;
  void record_fallback(const FallbackCause& cause, const OpCall& call, const Tensors& outputs,
                       DType dtype) override;
  void record_transfer(const OpCall& call, const Tensor& target) override;

  // Whether the tensor is contiguous, and the whole of a storage that the plan allocates.
  bool is_whole_allocation(const Tensor& tensor) const;

  // Null if a decomposition would have to leave the device. The results' storages are new in each
  // run, unless they are those of inputs or constants.
  std::shared_ptr<const Plan> finish(const Tensors& results);

  // The first op that had to fall back, if any.
  const std::optional<KernelMiss>& first_miss() const { return first_miss_; }

 private:
  // The first and the last step that use a slot. A result's last is one past the end.
  struct LiveRange {
    size_t first;
    size_t last;
  };

  Plan::View view_of(const Tensor& tensor);
  void summarize_steps();
  void mark_interruptible_steps();
  void plan_memory();

  LaunchRecorder* outer_;
  Kind kind_;
  std::vector<Tensor> inputs_;  // Without storage where an input is absent.
  std::unordered_map<std::shared_ptr<Storage>, size_t> slot_of_;
  std::vector<LiveRange> live_ranges_;  // By slot.
  Plan plan_;
  bool gave_up_ = false;
  std::optional<KernelMiss> first_miss_;
};

}  // namespace ferrule
