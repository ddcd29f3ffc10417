// Makes a plan by listening to dispatch.
#pragma once

#include <memory>
#include <unordered_map>
#include <vector>

#include "runtime/plan/plan.h"

namespace ferrule {

// While one exists, its thread's allocations give placeholders and its steps are written down.
// Recorders nest.
class Recorder {
 public:
  enum class Subject : uint8_t {
    kOp,     // A decomposition: it only reads its inputs, and never leaves the device.
    kGraph,  // It may write to its inputs, read constants and fall back.
  };

  static Recorder* current() { return current_; }

  Recorder(const Operands& inputs, Subject subject);
  Recorder(const Recorder&) = delete;
  Recorder& operator=(const Recorder&) = delete;
  ~Recorder() { current_ = outer_; }

  // Placeholders laid out as the inputs are.
  Operands inputs() const;

  void record(Plan::Action action, const OpCall& call, const Tensors& outputs, DType dtype);

  // Whether the tensor is all of a storage that the plan allocates, in row-major order.
  bool fills_own_slot(const Tensor& tensor) const;

  // Null if an op's plan would have to fall back. The results' storages are new in each run, unless
  // they are those of inputs or constants.
  std::shared_ptr<const Plan> finish(const Tensors& results);

 private:
  // The steps between which a slot is in use. A result's last is one past the end.
  struct Lifetime {
    size_t first;
    size_t last;
  };

  Plan::View view_of(const Tensor& tensor);
  void gather_temporaries();
  void summarize_steps();

  static inline thread_local Recorder* current_ = nullptr;

  Recorder* outer_;
  Subject subject_;
  std::vector<Tensor> inputs_;  // Without storage where an input is absent.
  std::unordered_map<std::shared_ptr<Storage>, size_t> slot_of_;
  std::vector<Lifetime> lifetimes_;  // By slot.
  Plan plan_;
  bool gave_up_ = false;
};

}  // namespace ferrule
