// FrRuntime: the services that a kernel or an executable can ask for while it runs.
#pragma once

#include <forward_list>
#include <memory>
#include <vector>

#include "runtime/base/interrupt.h"
#include "runtime/device/device.h"
#include "runtime/tensor/tensor.h"

namespace ferrule {

// The table that each plugin gets from ferrule_plugin_init.
const FrRuntime& runtime_table();

// Where a launch goes. All of it is null on a device without streams.
struct LaunchTarget {
  FrStream* stream = nullptr;
  uint64_t call_id = 0;
  StreamScheduler::Submission* submission = nullptr;  // Null while a plan is being captured.
  // If set, workspaces come from this pool where one fits, and are otherwise added to it.
  std::vector<std::shared_ptr<Storage>>* workspace_pool = nullptr;
};

// What FrCall.context points to. It owns the launch's workspaces.
class KernelContext {
 public:
  // `ctrl_c` is null if the launch must not be interrupted.
  KernelContext(Device& device, const LaunchTarget& target, Tensors& outputs, CtrlCWatch* ctrl_c)
      : device_(device), target_(target), outputs_(outputs), ctrl_c_(ctrl_c) {}

  FrBuffer allocate_workspace(int64_t size);
  const FrTensor* allocate_output(int32_t index, const int64_t* shape);
  bool is_interrupted() { return ctrl_c_ != nullptr && ctrl_c_->poll(); }

 private:
  std::shared_ptr<Storage> allocate(int64_t size);
  std::shared_ptr<Storage> take_from_pool(int64_t size);

  Device& device_;
  const LaunchTarget& target_;
  Tensors& outputs_;
  CtrlCWatch* ctrl_c_;
  std::forward_list<std::shared_ptr<Storage>> workspaces_;
  std::forward_list<FrTensor> abi_outputs_;
};

}  // namespace ferrule
