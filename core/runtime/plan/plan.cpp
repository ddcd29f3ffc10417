#include "runtime/plan/plan.h"

#include <utility>

#include "runtime/base/interrupt.h"
#include "runtime/dispatch/checking.h"
#include "runtime/dispatch/fallback.h"
#include "runtime/dispatch/transfer.h"
#include "runtime/launch/launch.h"
#include "runtime/launch/profiler.h"
#include "runtime/plan/capture.h"
#include "runtime/plan/recorder.h"

namespace ferrule {

// The state of one run of a plan.
class Plan::Run {
 public:
  Run(const Plan& plan, const Operands& inputs, const RunHostStep& run_host_step)
      : plan_(plan),
        inputs_(inputs),
        run_host_step_(run_host_step),
        storages_(plan.slots_.size()) {}
  Run(const Run&) = delete;
  Run& operator=(const Run&) = delete;
  ~Run() {
    for (const size_t index : plan_.written_inputs_) inputs_[index]->storage->bump_version();
  }

  // The view's tensor in this run. A slot is allocated at its first use.
  Tensor bind(const View& view) {
    Tensor tensor = view.layout;
    if (tensor.storage) return tensor;
    if (view.slot < inputs_.size()) {
      tensor.storage = inputs_[view.slot]->storage;
      tensor.offset += inputs_[view.slot]->offset;
      return tensor;
    }
    std::shared_ptr<Storage>& storage = storages_[view.slot];
    const Slot& slot = plan_.slots_[view.slot];
    if (!storage) storage = allocate_storage(*slot.device, slot.size);
    tensor.storage = storage;
    return tensor;
  }

  // Queues all the steps at once, if they have been captured. Checking needs them one by one.
  bool try_replay() {
    return plan_.capturer_ && !is_checking && PlanRecorder::current() == nullptr &&
           plan_.capturer_->try_replay(plan_, inputs_, storages_);
  }

  void run_step(const Step& step) {
    if (step.is_interruptible && signal_timer_.is_due()) {
      const GilAcquire gil;
      interpreter().check_signals();
    }
    SmallVector<Tensor, 3> bound;
    bound.reserve(step.inputs.size());
    OpCall call{*step.op, {}, step.attrs};
    for (const auto& input : step.inputs) {
      call.inputs.push_back(input ? &bound.emplace_back(bind(*input)) : nullptr);
    }
    Tensors outputs;
    for (const View& output : step.outputs) outputs.emplace_back(bind(output));

    if (PlanRecorder* recorder = PlanRecorder::current()) {
      recorder->record(step.action, call, outputs, step.dtype);
    } else {
      std::visit([&](const auto& action) { execute(action, step, call, outputs); }, step.action);
    }
  }

 private:
  static void execute(const Kernel* kernel, const Step& step, OpCall& call, Tensors& outputs) {
    ProfileSpan span(step.op->name, *step.device, step.dtype, Route::kKernel);
    launch_checked(*kernel, *step.device, call, outputs);
    span.finish();
  }

  static void execute(const SharedExecutable& executable, const Step& step, OpCall& call,
                      Tensors& outputs) {
    ProfileSpan span(step.op->name, *step.device, step.dtype, Route::kEngine);
    if (step.is_interruptible && (step.device->is_host() || !is_checking)) {
      launch_interruptibly(executable, *step.device, call, outputs);
    } else {
      launch_checked(executable, *step.device, call, outputs);
    }
    span.finish();
  }

  static void execute(const Fallback& fallback, const Step& step, OpCall& call, Tensors& outputs) {
    if (outputs.size() == 1) call.out = outputs.data();
    fall_back(*step.device, call, fallback.cause, step.dtype, outputs);
  }

  static void execute(Transfer, const Step&, OpCall& call, Tensors& outputs) {
    transfer(*call.inputs[0], outputs[0]);
  }

  void execute(HostStep host_step, const Step&, OpCall& call, Tensors& outputs) const {
    run_host_step_(host_step.index, call.inputs, outputs);
  }

  const Plan& plan_;
  const Operands& inputs_;
  const RunHostStep& run_host_step_;
  std::vector<std::shared_ptr<Storage>> storages_;
  SignalTimer signal_timer_;
};

int64_t Plan::held_bytes() const { return step_bytes_ + (capturer_ ? capturer_->held_bytes() : 0); }

Tensors Plan::run(const Operands& inputs, const RunHostStep& run_host_step) const {
  // Checked first, so that a forbidden fallback leaves nothing half done.
  for (const size_t index : distinct_fallbacks_) {
    const Step& step = steps_[index];
    check_fallback_allowed(*step.device, std::get<Fallback>(step.action).cause);
  }
  Run run(*this, inputs, run_host_step);
  if (!run.try_replay()) {
    const GilRelease no_gil(releases_gil_ && !is_checking && PlanRecorder::current() == nullptr);
    for (const Step& step : steps_) run.run_step(step);
  }
  Tensors results;
  for (const View& result : results_) results.emplace_back(run.bind(result));
  return results;
}

}  // namespace ferrule
