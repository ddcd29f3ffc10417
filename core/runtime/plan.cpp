#include "runtime/plan.h"

#include <utility>

#include "runtime/builtins.h"
#include "runtime/launch.h"

namespace ferrule {

Tensors Plan::run(Device& device, const Operands& inputs) const {
  std::vector<std::shared_ptr<Storage>> storages(slots_.size());
  const auto bind = [&](const View& view) {
    Tensor tensor = view.layout;
    if (view.slot < inputs.size()) {
      tensor.storage = inputs[view.slot]->storage;
      tensor.offset += inputs[view.slot]->offset;
      return tensor;
    }
    std::shared_ptr<Storage>& storage = storages[view.slot];
    if (!storage) storage = allocate_storage(device, slots_[view.slot].size);
    tensor.storage = storage;
    return tensor;
  };

  for (size_t index = 0; index < steps_.size(); ++index) {
    const Step& step = steps_[index];
    const auto release_if_last_use = [&](const View& view) {
      if (slots_[view.slot].last_step == index) storages[view.slot].reset();
    };
    SmallVector<Tensor, 3> bound;
    bound.reserve(step.inputs.size());
    Request request{*step.op, {}, step.attrs};
    for (const auto& input : step.inputs) {
      request.inputs.push_back(input ? &bound.emplace_back(bind(*input)) : nullptr);
    }
    Tensors outputs;
    for (const View& output : step.outputs) outputs.emplace_back(bind(output));
    launch(*step.kernel, device, request, outputs);
    for (const auto& input : step.inputs) {
      if (input) release_if_last_use(*input);
    }
    std::ranges::for_each(step.outputs, release_if_last_use);
  }

  Tensors results;
  for (const View& result : results_) results.emplace_back(bind(result));
  return results;
}

Recorder::Recorder(const Operands& inputs) : outer_(current_) {
  for (const Tensor* input : inputs) {
    Tensor& placeholder = inputs_.emplace_back(input != nullptr ? *input : Tensor());
    if (input != nullptr) {
      placeholder.storage = std::make_shared<Storage>(input->device(), input->storage->size,
                                                      Storage::Origin::kPlaceholder);
      placeholder.storage->read_only = true;
      slot_of_[placeholder.storage] = plan_.slots_.size();
    }
    plan_.slots_.emplace_back();
  }
  current_ = this;
}

Operands Recorder::inputs() const {
  Operands operands;
  for (const Tensor& input : inputs_) operands.push_back(input.storage ? &input : nullptr);
  return operands;
}

void Recorder::record(const Kernel& kernel, const Request& request, const Tensors& outputs) {
  Plan::Step step{&request.op, &kernel, request.attrs, {}, {}};
  for (const Tensor* input : request.inputs) {
    step.inputs.push_back(input != nullptr ? std::optional(view_of(*input)) : std::nullopt);
  }
  for (const Tensor& output : outputs) step.outputs.push_back(view_of(output));
  plan_.steps_.push_back(std::move(step));
}

std::shared_ptr<const Plan> Recorder::finish(Tensors results) {
  for (Tensor& result : results) {
    if (!fills_own_slot(result)) result = contiguous_copy(result);
  }
  if (gave_up_) return nullptr;
  for (const Tensor& result : results) plan_.results_.push_back(view_of(result));
  return std::make_shared<Plan>(std::move(plan_));
}

// Also marks the slot as needed by the next step, which for a result is one past the last.
Plan::View Recorder::view_of(const Tensor& tensor) {
  FR_CHECK(tensor.storage && tensor.storage->origin == Storage::Origin::kPlaceholder, kUnsupported,
           "a plan can use only its own inputs, and only shapes that are known beforehand");
  const auto [entry, is_new] = slot_of_.try_emplace(tensor.storage, plan_.slots_.size());
  if (is_new) plan_.slots_.push_back({tensor.storage->size, 0});
  Plan::View view{entry->second, tensor};
  plan_.slots_[view.slot].last_step = plan_.steps_.size();
  view.layout.storage.reset();
  if (view.slot < inputs_.size()) view.layout.offset -= inputs_[view.slot].offset;
  return view;
}

bool Recorder::fills_own_slot(const Tensor& tensor) const {
  const auto entry = slot_of_.find(tensor.storage);
  const bool is_input = entry != slot_of_.end() && entry->second < inputs_.size();
  return !is_input && tensor.is_contiguous() && tensor.bytes() == tensor.storage->size;
}

}  // namespace ferrule
