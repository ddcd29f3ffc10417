// A fixed list of kernel launches on one device: recorded once, replayed without the front end.
#pragma once

#include <memory>
#include <optional>
#include <unordered_map>
#include <vector>

#include "runtime/kernel_table.h"

namespace ferrule {

class Plan {
 public:
  // The inputs have the shapes, strides and dtypes of those it was recorded with.
  Tensors run(Device& device, const Operands& inputs) const;

 private:
  friend class Recorder;

  // One storage. The first ones are the inputs', in order; the rest exist only while steps use
  // them.
  struct Slot {
    int64_t size;
    size_t last_step;
  };

  // A view of a slot. The offset counts from the input's first element, if the slot is an input.
  struct View {
    size_t slot;
    Tensor layout;
  };

  struct Step {
    const Op* op;
    const Kernel* kernel;
    Attrs attrs;
    std::vector<std::optional<View>> inputs;
    std::vector<View> outputs;
  };

  std::vector<Slot> slots_;
  std::vector<Step> steps_;
  std::vector<View> results_;
};

// While one exists, its thread's allocations give placeholders and its launches are written down.
// Recorders nest.
class Recorder {
 public:
  static Recorder* current() { return current_; }

  explicit Recorder(const Operands& inputs);
  Recorder(const Recorder&) = delete;
  Recorder& operator=(const Recorder&) = delete;
  ~Recorder() { current_ = outer_; }

  // Read-only placeholders laid out as the inputs are.
  Operands inputs() const;

  void record(const Kernel& kernel, const Request& request, const Tensors& outputs);

  // Some op has no way to stay on the device, so there will be no plan.
  void give_up() { gave_up_ = true; }

  // Null after give_up. Each result is made to be contiguous and to own its storage.
  std::shared_ptr<const Plan> finish(Tensors results);

 private:
  Plan::View view_of(const Tensor& tensor);
  bool fills_own_slot(const Tensor& tensor) const;

  static inline thread_local Recorder* current_ = nullptr;

  Recorder* outer_;
  std::vector<Tensor> inputs_;  // Without storage where an input is absent.
  std::unordered_map<std::shared_ptr<Storage>, size_t> slot_of_;
  Plan plan_;
  bool gave_up_ = false;
};

}  // namespace ferrule
