// Exporting memory to other libraries and importing theirs, through a plugin's interop extension.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>

#include "runtime/tensor/tensor.h"

namespace ferrule {

// The native pointer to element (0, 0, ...), or null if there is none.
void* native_pointer(const Tensor& tensor);

// Waits for queued work, and throws if the tensor's storage is poisoned.
void wait_until_written(const Tensor& tensor);

// Makes a consumer's native stream, if there is one, wait for the work queued on the tensor. The
// host does not wait, so this throws only a failure that is already known.
void order_before_consumer(const Tensor& tensor, std::optional<int64_t> consumer_stream);

// The native stream that a producer must make wait for its work, if the device has streams.
std::optional<int64_t> native_stream(Device& device);

// A host tensor that aliases one on a host-addressable device, once the device is done with it.
Tensor host_view(const Tensor& tensor);

// Another library's memory on one of our devices.
struct ExternalMemory {
  uintptr_t address;  // The native pointer to element (0, 0, ...).
  bool read_only;
  // Keeps the memory alive. On a device with streams it is dropped once the queued work is done,
  // under the scheduler's lock, so dropping it must not wait or call the runtime.
  std::shared_ptr<const void> owner;
};

// Gives `layout` the external memory. Throws if the layout cannot fit in the address space.
// Misaligned elements are copied, and then the storage is not kExternal.
Tensor borrow_memory(Tensor layout, Device& device, ExternalMemory memory);

}  // namespace ferrule
