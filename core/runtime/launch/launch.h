// Launching a kernel or an engine's executable, across the C ABI.
#pragma once

#include "runtime/launch/executable.h"
#include "runtime/launch/kernel_context.h"
#include "runtime/plugin/kernel_table.h"

namespace ferrule {

// Whether the kernel takes this layout, as an input or an output according to `strided_flag`.
// Without that flag it expects a contiguous, aligned tensor.
inline bool accepts_layout(const Kernel& kernel, const Device& device, uint32_t strided_flag,
                           const Tensor& tensor) {
  return kernel.has_flag(strided_flag) ||
         (tensor.is_contiguous() && tensor.offset % device.plugin().alignment() == 0);
}

// Asks the kernel's `supports` function, if it has one.
bool supports(const Kernel& kernel, Device& device, const OpCall& call, const Tensors& outputs);

// Runs or queues the kernel, which must accept the tensors' layouts. An output without storage gets
// its shape and storage from the kernel.
void launch(const Kernel& kernel, Device& device, const OpCall& call, Tensors& outputs);

// The same for an executable, which then lives at least until that launch has finished.
void launch(const SharedExecutable& executable, Device& device, const OpCall& call,
            Tensors& outputs);

// The same, but on a device without streams Ctrl-C may stop it, and leave anything in the outputs.
void launch_interruptibly(const SharedExecutable& executable, Device& device, const OpCall& call,
                          Tensors& outputs);

// As `launch`, for a caller that holds the scheduler's lock and declares the reads and writes.
void launch_on(const LaunchTarget& target, const Kernel& kernel, Device& device, const OpCall& call,
               Tensors& outputs);
void launch_on(const LaunchTarget& target, const SharedExecutable& executable, Device& device,
               const OpCall& call, Tensors& outputs);

}  // namespace ferrule
