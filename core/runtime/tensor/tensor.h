// Storage, and strided views of it.
#pragma once

#include <atomic>
#include <cstddef>
#include <memory>
#include <span>
#include <utility>

#include "runtime/device/block.h"
#include "runtime/tensor/layout.h"

namespace ferrule {

class Device;

// Memory on one device, shared by all views of it.
struct Storage {
  enum class Origin : uint8_t {
    kAllocated,    // From the device's allocator, to which it returns.
    kExternal,     // Memory that `owner` keeps alive.
    kPlaceholder,  // No memory: it stands for an array in a trace, or while a plan is recorded.
  };

  Storage(Device& on, int64_t bytes, Origin from);
  Storage(const Storage&) = delete;
  Storage& operator=(const Storage&) = delete;
  ~Storage();

  bool is_placeholder() const { return origin == Origin::kPlaceholder; }

  // Whether another library can write to it.
  bool is_shared() const { return origin == Origin::kExternal || exported; }

  // Follows each write to an array that exists already.
  void note_write() {
    version.store(version.load(std::memory_order_relaxed) + 1, std::memory_order_relaxed);
  }

  Device& device;
  const int64_t size;
  const Origin origin;
  const uint64_t serial;  // Higher for each storage that is created later.
  bool read_only = false;
  bool exported = false;  // Its address has been given out.
  std::atomic<uint64_t> version = 0;

  Block block;
  std::shared_ptr<ErrorState> error_state;  // Only on a device with streams.
  std::shared_ptr<const void> owner;
  uintptr_t native_address = 0;  // Known once the memory has been exported or borrowed.
};

struct Tensor : BasicLayout<int64_t> {
  using BasicLayout::BasicLayout;  // These leave it without storage.

  Device& device() const { return storage->device; }

  // Where element (0, 0, ...) is. Only for a device whose memory is host-addressable.
  std::byte* host_address() const;

  std::shared_ptr<Storage> storage;
};

using Tensors = SmallVector<Tensor, 1>;

inline bool is_data_dependent(const Tensor& output) {
  return output.rank() > 0 && output.shape[0] == kDataDependent;
}

std::shared_ptr<Storage> make_placeholder(Device& device, int64_t size);

// Uninitialized memory, or a placeholder while this thread traces or records a plan.
std::shared_ptr<Storage> allocate_storage(Device& device, int64_t size);

Tensor empty(const Dims& shape, DType dtype, Device& device);

// Gives `layout` the host memory at `address`, without a copy. `owner` keeps that alive.
Tensor wrap_host_memory(Tensor layout, void* address, std::shared_ptr<const void> owner,
                        bool read_only);

// True if the two could share a byte. Interleaved views count as overlapping.
bool may_overlap(const Tensor& a, const Tensor& b);

// The positions of two tensors that may overlap, the first of which is among `chosen`.
std::optional<std::pair<size_t, size_t>> find_overlap(std::span<const Tensor* const> tensors,
                                                      std::span<const size_t> chosen);

// True if the two are the same elements in the same order.
bool is_same_view(const Tensor& a, const Tensor& b);

// Refuses a placeholder.
void check_has_data(const Storage& storage);

}  // namespace ferrule
