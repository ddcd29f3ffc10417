// Memory on one device, shared by all the tensors that view it.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>

#include "runtime/device/block.h"

namespace ferrule {

class Device;

struct Storage {
  enum class Origin : uint8_t {
    kAllocated,    // From the device's allocator, to which it returns.
    kExternal,     // Another library's memory, which `owner` keeps alive.
    kPlaceholder,  // No memory: it stands for an array in a trace, or while a plan is recorded.
  };

  Storage(Device& on, int64_t bytes, Origin from);
  Storage(const Storage&) = delete;
  Storage& operator=(const Storage&) = delete;
  ~Storage();

  bool is_placeholder() const { return origin == Origin::kPlaceholder; }

  // Whether another library can write to it.
  bool is_shared() const { return origin == Origin::kExternal || exported; }

  // Call after each in-place write.
  void bump_version() {
    version.store(version.load(std::memory_order_relaxed) + 1, std::memory_order_relaxed);
  }

  Device& device;
  const int64_t size;
  const Origin origin;
  const uint64_t serial;  // Higher for each storage that is created later.
  bool read_only = false;
  bool exported = false;  // Another library has been given its address.
  std::atomic<uint64_t> version = 0;

  Block block;
  std::shared_ptr<ErrorState> error_state;  // Only on a device with streams.
  std::shared_ptr<const void> owner;
  uintptr_t native_address = 0;  // Known once the memory has been exported or imported.
};

// The serial of the next storage, by which a trace can tell the arrays that it created.
uint64_t next_storage_serial();

std::shared_ptr<Storage> make_placeholder(Device& device, int64_t size);

// Throws for a placeholder.
void check_has_data(const Storage& storage);

}  // namespace ferrule
