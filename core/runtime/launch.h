// Handing one op to one kernel, across the C ABI.
#pragma once

#include "runtime/device.h"
#include "runtime/kernel_table.h"

namespace ferrule {

// The table that plugins get at start.
const FrRuntime& runtime_table();

// Asks the kernel's `supports` function, if it has one.
bool supports(const Kernel& kernel, Device& device, const Request& request, const Tensors& outputs);

// Runs or queues the kernel, or adds it to the plan that this thread records. The tensors are as
// the kernel accepts them. An output without storage gets its shape and storage from the kernel.
void launch(const Kernel& kernel, Device& device, const Request& request, Tensors& outputs);

}  // namespace ferrule
