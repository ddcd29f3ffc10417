// Captures a plan, as a CUDA graph does, and replays it with one call to the plugin.
#pragma once

#include <list>
#include <memory>
#include <mutex>

#include "runtime/plan/plan.h"

namespace ferrule {

// A plan's steps over static buffers, as the plugin's capture extension has recorded them.
class CapturedPlan;

// Captures one plan once it has run a few times, and from then on replays the capture, until
// Device::empty_cache drops it. A plan that writes to its inputs has a capture for each set of
// arrays that it writes to often. Any number of threads may use it.
class PlanCapturer : public std::enable_shared_from_this<PlanCapturer> {
 public:
  // Null unless every step is a launch on one device that has the capture extension.
  static std::shared_ptr<PlanCapturer> for_plan(const Plan& plan);

  explicit PlanCapturer(Device& device) : device_(device) {}

  // If it can, queues the plan's steps, and sets `storages` at the slots of the results.
  bool try_replay(const Plan& plan, const Operands& inputs,
                  std::vector<std::shared_ptr<Storage>>& storages);

  // The bytes in the captures' buffers.
  int64_t held_bytes();

  // Frees the captures, if they are on this device. Later runs may capture again.
  void drop_captures(const Device& device);

 private:
  // The runs and the capture for one set of written inputs, which it does not keep alive.
  struct Entry;
  using Entries = std::list<std::shared_ptr<Entry>>;

  // Finds or adds it, with the mutex held. What has to make room is moved to `dropped`.
  std::shared_ptr<Entry> entry_for(const Plan& plan, const Operands& inputs, Entries& dropped);

  std::shared_ptr<const CapturedPlan> get_or_capture(const Plan& plan, const Operands& inputs);

  Device& device_;
  std::mutex mutex_;
  Entries entries_;  // The most recently used comes first.
  int failures_ = 0;
};

}  // namespace ferrule
