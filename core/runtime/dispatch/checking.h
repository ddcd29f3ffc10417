// Checking mode: each launch on a device is repeated on the host, and the embedder compares them.
#pragma once

#include <atomic>
#include <deque>

#include "runtime/launch/executable.h"
#include "runtime/tensor/embedder.h"

namespace ferrule {

// It holds for all threads.
inline std::atomic<bool> is_checking = false;

// Make one before the launch, and call `compare` after it.
class LaunchCheck {
 public:
  // `graph` is that of a program, and null for a kernel.
  LaunchCheck(Device& device, const OpCall& call, const Subgraph* graph);

  void compare(const Tensors& outputs);

 private:
  Tensors repeat_graph();

  Device& device_;
  const OpCall& call_;
  const Subgraph* graph_;
  std::deque<Tensor> copies_;  // Taken beforehand, since a kernel may work in place.
  Operands inputs_;
  std::vector<HostCall> nodes_;
};

// Whether there is anything to compare the launch with.
bool can_check(const Device& device, const Op& op, const Subgraph* graph);

}  // namespace ferrule
