// Checking mode: each launch on a device is repeated on the host, and the embedder compares the
// two.
#pragma once

#include <atomic>

#include "runtime/launch/launch.h"

namespace ferrule {

// Applies to all threads.
inline std::atomic<bool> is_checking = false;

// As `launch`, and then compares with the host, unless this is the host or the op is a custom one.
void launch_and_compare(const Kernel& kernel, Device& device, const OpCall& call, Tensors& outputs);
void launch_and_compare(const SharedExecutable& executable, Device& device, const OpCall& call,
                        Tensors& outputs);

// `launch`, or in checking mode launch_and_compare.
template <class Callee>
void launch_checked(const Callee& callee, Device& device, const OpCall& call, Tensors& outputs) {
  if (is_checking) [[unlikely]] {
    launch_and_compare(callee, device, call, outputs);
  } else {
    launch(callee, device, call, outputs);
  }
}

}  // namespace ferrule
