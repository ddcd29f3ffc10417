// Captures a plan, as a CUDA graph does, and replays it with one call to the plugin.
#pragma once

#include <memory>
#include <mutex>

#include "runtime/plan/plan.h"

namespace ferrule {

// A plan's steps over static buffers, as the plugin's capture extension has recorded them.
class CapturedPlan;

// Captures one plan once it has run a few times, and from then on replays the capture, until
// Device::empty_cache drops it. Any number of threads may use it.
class PlanCapturer : public std::enable_shared_from_this<PlanCapturer> {
 public:
  // Null unless every step is a launch on one device that has the capture extension.
  static std::shared_ptr<PlanCapturer> for_plan(const Plan& plan);

  explicit PlanCapturer(Device& device) : device_(device) {}

  // If it can, queues the plan's steps, and sets `storages` at the slots of the results.
  bool try_replay(const Plan& plan, const Operands& inputs,
                  std::vector<std::shared_ptr<Storage>>& storages);

  // The bytes in the current capture's buffers.
  int64_t held_bytes();

  // Frees the capture, if there is one on this device. Later runs may capture again.
  void drop_capture(const Device& device);

 private:
  std::shared_ptr<const CapturedPlan> get_or_capture(const Plan& plan, const Operands& inputs);

  Device& device_;
  std::mutex mutex_;
  std::shared_ptr<const CapturedPlan> capture_;
  uint64_t runs_ = 0;  // Since the last capture was dropped, or the last attempt failed.
  int failures_ = 0;
};

}  // namespace ferrule
