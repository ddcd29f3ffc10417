#include "runtime/plan/recorder.h"

#include <map>
#include <numeric>
#include <queue>
#include <set>
#include <string>
#include <utility>

#include "runtime/base/interpreter.h"
#include "runtime/device/device.h"
#include "runtime/plan/arena.h"
#include "runtime/plan/capture.h"

namespace ferrule {
namespace {

constexpr int64_t kCacheLine = 64;

// Asking whether it is time to look for signals reads the clock, so a run asks once for this much
// work, counted in bytes read and written. A step counts for at least one of the other two amounts.
constexpr int64_t kWorkPerSignalCheck = int64_t{256} << 10;
constexpr int64_t kHostLaunchWork = int64_t{1} << 10;
constexpr int64_t kOtherStepWork = int64_t{64} << 10;

// Every temporary then starts as aligned as an array of its own would.
int64_t padded_size(const Device& device, int64_t size) {
  const int64_t step = std::lcm(kCacheLine, device.plugin().alignment());
  return std::max<int64_t>((size + step - 1) / step, 1) * step;
}

}  // namespace

PlanRecorder::PlanRecorder(const Operands& inputs, Kind kind)
    : outer_(dispatch_mode.recorder), kind_(kind) {
  inputs_.reserve(inputs.size());
  for (const Tensor* input : inputs) {
    Tensor& placeholder = inputs_.emplace_back(input != nullptr ? *input : Tensor());
    if (input != nullptr) {
      placeholder.storage = make_placeholder(input->device(), input->storage->size);
      placeholder.storage->read_only = kind == Kind::kDecomposition;
      slot_of_[placeholder.storage] = plan_.slots_.size();
    }
    plan_.slots_.emplace_back();
    live_ranges_.emplace_back();
  }
  dispatch_mode.recorder = this;
}

void PlanRecorder::reserve(size_t steps) {
  plan_.steps_.reserve(steps);
  plan_.slots_.reserve(plan_.slots_.size() + steps);
  live_ranges_.reserve(plan_.slots_.capacity());
  slot_of_.reserve(plan_.slots_.capacity());
}

Operands PlanRecorder::inputs() const {
  Operands operands;
  for (const Tensor& input : inputs_) operands.push_back(input.storage ? &input : nullptr);
  return operands;
}

void PlanRecorder::record(Plan::Action action, const OpCall& call, const Tensors& outputs,
                          DType dtype) {
  gave_up_ |= kind_ == Kind::kDecomposition && !std::holds_alternative<const Kernel*>(action);
  if (gave_up_) return;
  FR_CHECK(std::ranges::none_of(outputs, is_data_dependent), kUnsupported, call.op.name,
           ": a plan needs shapes that are known beforehand");
  Device* device = outputs.empty() ? nullptr : &outputs[0].device();
  const auto is_constant = [](const Tensor& output) { return !output.storage->is_placeholder(); };
  FR_CHECK(std::ranges::none_of(outputs, is_constant), kUnsupported,
           "a plan cannot write to a constant");
  Plan::Step step{std::move(action), &call.op, device, dtype, call.attrs, {}, {}};
  step.inputs.reserve(call.inputs.size());
  step.outputs.reserve(outputs.size());
  for (const Tensor* input : call.inputs) {
    input != nullptr ? step.inputs.emplace_back(view_of(*input)) : step.inputs.emplace_back();
  }
  for (const Tensor& output : outputs) step.outputs.emplace_back(view_of(output));
  plan_.steps_.push_back(std::move(step));
}

void PlanRecorder::record_kernel(const Kernel& kernel, const OpCall& call, const Tensors& outputs,
                                 DType dtype) {
  record(&kernel, call, outputs, dtype);
}

void PlanRecorder::record_fallback(const FallbackCause& cause, const OpCall& call,
                                   const Tensors& outputs, DType dtype) {
  if (!first_miss_) first_miss_ = cause.in_decomposition.value_or(cause.miss);
  record(Plan::Fallback{cause}, call, outputs, dtype);
}

void PlanRecorder::record_transfer(const OpCall& call, const Tensor& target) {
  record(Plan::Transfer{}, call, {target}, target.dtype);
}

bool PlanRecorder::is_whole_allocation(const Tensor& tensor) const {
  const auto entry = slot_of_.find(tensor.storage);
  const bool is_input = entry != slot_of_.end() && entry->second < inputs_.size();
  return !is_input && tensor.is_contiguous() && tensor.bytes() == tensor.storage->size;
}

std::shared_ptr<const Plan> PlanRecorder::finish(const Tensors& results) {
  if (gave_up_) return nullptr;
  for (const Tensor& result : results) plan_.results_.push_back(view_of(result));
  summarize_steps();
  plan_memory();
  if (kind_ == Kind::kGraph) {
    mark_interruptible_steps();
    plan_.capturer_ = PlanCapturer::for_plan(plan_);
  }
  return std::make_shared<Plan>(std::move(plan_));
}

// Also extends the slot's live range to the next step.
Plan::View PlanRecorder::view_of(const Tensor& tensor) {
  if (!tensor.storage->is_placeholder()) {
    FR_CHECK(kind_ == Kind::kGraph, kUnsupported, "a decomposition can use only its inputs");
    return {0, tensor};
  }
  const size_t step = plan_.steps_.size();
  const auto [entry, is_new] = slot_of_.try_emplace(tensor.storage, plan_.slots_.size());
  if (is_new) {
    plan_.slots_.push_back({&tensor.device(), tensor.storage->size});
    live_ranges_.push_back({step, step});
  }
  Plan::View view{entry->second, tensor};
  live_ranges_[view.slot].last = step;
  view.layout.storage.reset();
  if (view.slot < inputs_.size()) view.layout.offset -= inputs_[view.slot].offset;
  return view;
}

void PlanRecorder::summarize_steps() {
  std::set<size_t> written;
  std::set<std::pair<const Op*, std::string>> fallbacks;
  bool needs_gil = false;
  int64_t bytes = 0;
  for (size_t index = 0; index < plan_.steps_.size(); ++index) {
    const Plan::Step& step = plan_.steps_[index];
    const auto* fallback = std::get_if<Plan::Fallback>(&step.action);
    if (fallback != nullptr &&
        fallbacks.emplace(step.op, fallback->cause.describe(step.device->name())).second) {
      plan_.distinct_fallbacks_.push_back(index);
    }
    plan_.step_bytes_ +=
        static_cast<int64_t>(sizeof step + step.inputs.heap_bytes() + step.outputs.heap_bytes());
    if (const auto* executable = std::get_if<SharedExecutable>(&step.action)) {
      plan_.step_bytes_ += (*executable)->held_bytes() / executable->use_count();
    }
    needs_gil |= !step.is_launch() || step.device->scheduler() != nullptr;
    for (const Plan::View& output : step.outputs) {
      if (output.slot < inputs_.size()) written.insert(output.slot);
      bytes = std::min(bytes + output.layout.bytes(), kGilReleaseBytes);
    }
  }
  plan_.written_inputs_.assign(written.begin(), written.end());
  plan_.releases_gil_ = !needs_gil && bytes >= kGilReleaseBytes;
}

void PlanRecorder::mark_interruptible_steps() {
  int64_t work = 0;
  const auto add_work = [&](int64_t bytes) { work = std::min(work + bytes, kWorkPerSignalCheck); };
  const auto is_input = [&](const Plan::View& view) { return view.slot < inputs_.size(); };
  for (Plan::Step& step : plan_.steps_) {
    if (std::ranges::any_of(step.outputs, is_input)) return;
    add_work(step.is_launch() && step.device->is_host() ? kHostLaunchWork : kOtherStepWork);
    for (const auto& input : step.inputs) add_work(input ? input->layout.bytes() : 0);
    for (const Plan::View& output : step.outputs) add_work(output.layout.bytes());
    if (const auto* executable = std::get_if<SharedExecutable>(&step.action)) {
      add_work((*executable)->bytes_read());
    }
    step.is_interruptible = work == kWorkPerSignalCheck;
    if (step.is_interruptible) work = 0;
  }
}

// Memory planning: replaces the slots that are neither inputs nor results by offsets in one arena
// for each device, according to their liveness.
void PlanRecorder::plan_memory() {
  struct Placement {
    size_t slot;
    int64_t offset;
  };
  std::vector<Plan::Slot> slots;
  std::vector<Placement> placements;
  std::map<Device*, std::pair<size_t, Arena>> arenas;
  using Ending = std::pair<size_t, size_t>;  // A slot's last step, and the slot.
  std::priority_queue<Ending, std::vector<Ending>, std::greater<>> live;
  placements.reserve(plan_.slots_.size());

  // Slots are numbered in the order of their first use.
  for (size_t slot = 0; slot < plan_.slots_.size(); ++slot) {
    const auto [device, size] = plan_.slots_[slot];
    const auto [first, last] = live_ranges_[slot];
    if (slot < inputs_.size() || last == plan_.steps_.size()) {
      placements.push_back({slots.size(), 0});
      slots.push_back({device, size});
      continue;
    }
    for (; !live.empty() && live.top().first < first; live.pop()) {
      const size_t dead = live.top().second;
      const auto [owner, bytes] = plan_.slots_[dead];
      arenas[owner].second.free(placements[dead].offset, padded_size(*owner, bytes));
    }
    const auto [entry, is_new] = arenas.try_emplace(device, slots.size(), Arena());
    if (is_new) slots.push_back({device, 0});
    auto& [arena_slot, arena] = entry->second;
    placements.push_back({arena_slot, arena.allocate(padded_size(*device, size))});
    plan_.temporary_bytes_ += arena.size() - std::exchange(slots[arena_slot].size, arena.size());
    live.emplace(last, slot);
  }

  for (const auto& [device, arena] : arenas) {
    slots[arena.first].size = device->round_workspace_size(arena.second.size());
  }

  const auto relocate = [&](Plan::View& view) {
    if (view.layout.storage) return;
    view.layout.offset += placements[view.slot].offset;
    view.slot = placements[view.slot].slot;
  };
  for (Plan::Step& step : plan_.steps_) {
    for (auto& input : step.inputs) {
      if (input) relocate(*input);
    }
    std::ranges::for_each(step.outputs, relocate);
  }
  std::ranges::for_each(plan_.results_, relocate);
  plan_.slots_ = std::move(slots);
}

}  // namespace ferrule
