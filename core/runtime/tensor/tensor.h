// A tensor: a strided view of a storage.
#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <utility>

#include "runtime/device/storage.h"
#include "runtime/tensor/layout.h"

namespace ferrule {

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

// Uninitialized memory, or a placeholder while this thread records a plan.
std::shared_ptr<Storage> allocate_storage(Device& device, int64_t size);

Tensor empty(const Dims& shape, DType dtype, Device& device);

// What `empty` would give, but with no memory, to ask a device about a call before making it.
Tensor placeholder_for(const Dims& shape, DType dtype, Device& device);

// Gives `layout` the host memory at `address`, without a copy. `owner` keeps that alive.
Tensor wrap_host_memory(Tensor layout, void* address, std::shared_ptr<const void> owner,
                        bool read_only);

// True if the two could share a byte. Interleaved views count as overlapping.
bool may_overlap(const Tensor& a, const Tensor& b);

// The indices of two tensors that may overlap, the first of which is among `chosen`.
std::optional<std::pair<size_t, size_t>> find_overlap(std::span<const Tensor* const> tensors,
                                                      std::span<const size_t> chosen);

// True if the two are the same elements in the same order.
bool is_same_view(const Tensor& a, const Tensor& b);

}  // namespace ferrule
