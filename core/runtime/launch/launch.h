// Handing work to a kernel or to an engine's program, across the C ABI.
#pragma once

#include "runtime/device/device.h"
#include "runtime/plugin/kernel_table.h"

namespace ferrule {

// The table that plugins get at start.
const FrRuntime& runtime_table();

// It points into the tensor.
FrTensor describe(const Tensor& tensor);

// An FrCall and all that it points to.
class AbiCall {
 public:
  AbiCall(Device& device, const OpCall& call, const Tensors& outputs);

  FrCall abi;

 private:
  SmallVector<FrTensor, 6> tensors_;
  SmallVector<const FrTensor*, 6> pointers_;
};

// Whether the kernel takes this layout, as an input or an output according to `strided_flag`.
// Without that flag it expects a contiguous, aligned tensor.
inline bool accepts_layout(const Kernel& kernel, const Device& device, uint32_t strided_flag,
                           const Tensor& tensor) {
  return kernel.accepts(strided_flag) ||
         (tensor.is_contiguous() && tensor.offset % device.plugin().alignment() == 0);
}

// Asks the kernel's `supports` function, if it has one.
bool supports(const Kernel& kernel, Device& device, const OpCall& call, const Tensors& outputs);

// Runs or queues the kernel. The tensors are as it accepts them. An output without storage gets its
// shape and storage from the kernel.
void launch(const Kernel& kernel, Device& device, const OpCall& call, Tensors& outputs);

// The same for a program, which then lives at least until that work is done.
void launch(const std::shared_ptr<EngineExecutable>& program, Device& device, const OpCall& call,
            Tensors& outputs);

// Where a launch goes that is not a submission of its own. The caller holds the queue.
struct LaunchTarget {
  FrStream* stream;
  uint64_t call_id;
  StreamScheduler::Submission* submission;  // Null if the launch is only recorded.
  // If it is given, scratch memory comes from here where some fits, and is otherwise added.
  std::vector<std::shared_ptr<Storage>>* scratch = nullptr;
};

// As `launch`, but the order of uses and the spread of failures are left to the caller.
void launch_on(const LaunchTarget& destination, const Kernel& kernel, Device& device,
               const OpCall& call, Tensors& outputs);
void launch_on(const LaunchTarget& destination, const std::shared_ptr<EngineExecutable>& program,
               Device& device, const OpCall& call, Tensors& outputs);

}  // namespace ferrule
