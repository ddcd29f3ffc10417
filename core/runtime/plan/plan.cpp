#include "runtime/plan/plan.h"

#include <utility>

#include "runtime/dispatch/checking.h"
#include "runtime/dispatch/fallback.h"
#include "runtime/dispatch/transfer.h"
#include "runtime/launch/launch.h"
#include "runtime/launch/profiler.h"
#include "runtime/plan/capture.h"
#include "runtime/plan/recorder.h"
#include "runtime/tensor/embedder.h"

namespace ferrule {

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
    for (const size_t index : plan_.written_inputs_) inputs_[index]->storage->note_write();
  }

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

  // Takes all the steps at once, if they have been captured. Checking needs them one by one.
  bool replay() {
    return plan_.capturer_ && !is_checking && Recorder::current() == nullptr &&
           plan_.capturer_->run(plan_, inputs_, storages_);
  }

  void take(const Step& step) {
    SmallVector<Tensor, 3> bound;
    bound.reserve(step.inputs.size());
    OpCall call{*step.op, {}, step.attrs};
    for (const auto& input : step.inputs) {
      call.inputs.push_back(input ? &bound.emplace_back(bind(*input)) : nullptr);
    }
    Tensors outputs;
    for (const View& output : step.outputs) outputs.emplace_back(bind(output));

    if (Recorder* recorder = Recorder::current()) {
      recorder->record(step.action, call, outputs, step.dtype);
    } else {
      std::visit([&](const auto& action) { perform(action, step, call, outputs); }, step.action);
    }
  }

 private:
  static void perform(const Kernel* kernel, const Step& step, OpCall& call, Tensors& outputs) {
    ProfileSpan span(step.op->name, *step.device, step.dtype, Route::kKernel);
    launch(*kernel, *step.device, call, outputs);
    span.finish();
  }

  static void perform(const std::shared_ptr<EngineExecutable>& program, const Step& step,
                      OpCall& call, Tensors& outputs) {
    ProfileSpan span(step.op->name, *step.device, step.dtype, Route::kEngine);
    launch(program, *step.device, call, outputs);
    span.finish();
  }

  static void perform(Fallback, const Step& step, OpCall& call, Tensors& outputs) {
    if (outputs.size() == 1) call.out = outputs.data();
    fall_back(*step.device, call, step.dtype, outputs);
  }

  static void perform(Transfer, const Step&, OpCall& call, Tensors& outputs) {
    transfer(*call.inputs[0], outputs[0]);
  }

  void perform(HostStep host_step, const Step&, OpCall& call, Tensors& outputs) const {
    run_host_step_(host_step.index, call.inputs, outputs);
  }

  const Plan& plan_;
  const Operands& inputs_;
  const RunHostStep& run_host_step_;
  std::vector<std::shared_ptr<Storage>> storages_;
};

int64_t Plan::held_bytes() const { return step_bytes_ + (capturer_ ? capturer_->held_bytes() : 0); }

Tensors Plan::run(const Operands& inputs, const RunHostStep& run_host_step) const {
  // Asked first, so that a refusal leaves nothing half done.
  for (const size_t index : distinct_fallbacks_) {
    const Step& step = steps_[index];
    ask_to_fall_back(*step.device, *step.op, std::get<Fallback>(step.action).dtypes);
  }
  Run run(*this, inputs, run_host_step);
  if (!run.replay()) {
    const GilRelease blocking(blocks_throughout_ && !is_checking && Recorder::current() == nullptr);
    for (const Step& step : steps_) run.take(step);
  }
  Tensors results;
  for (const View& result : results_) results.emplace_back(run.bind(result));
  return results;
}

}  // namespace ferrule
