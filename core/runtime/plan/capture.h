// Replays a plan with one call to the plugin, through the capture extension.
#pragma once

#include <mutex>

#include "runtime/plan/plan.h"

namespace ferrule {

// A plan's steps over buffers of their own, as the plugin has recorded them.
class Capture;

// Captures one plan once it has run a few times, and from then on replays that. Any number of
// threads may use it.
class Capturer {
 public:
  // Null unless the plan is all launches on one device that has the extension.
  static std::shared_ptr<Capturer> for_plan(const Plan& plan);

  explicit Capturer(Device& device) : device_(device) {}

  // If it can, queues the plan's steps, and fills `storages` at the slots of the results.
  bool run(const Plan& plan, const Operands& inputs,
           std::vector<std::shared_ptr<Storage>>& storages);

  // The bytes in the current capture's buffers.
  int64_t held_bytes();

 private:
  std::shared_ptr<const Capture> current(const Plan& plan, const Operands& inputs);

  Device& device_;
  std::mutex mutex_;
  std::shared_ptr<const Capture> capture_;
  uint64_t runs_ = 0;  // Since there was no capture, or since an attempt failed.
  int failures_ = 0;
};

}  // namespace ferrule
