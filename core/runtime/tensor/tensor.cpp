#include "runtime/tensor/tensor.h"

#include <utility>
#include <vector>

#include "runtime/device/device.h"
#include "runtime/tensor/dispatch_mode.h"
#include "runtime/tensor/embedder.h"

namespace ferrule {
namespace {

// 0 for opaque memory that no other library has seen.
int64_t address_of(const Storage& storage) {
  const bool addressable = storage.device.plugin().has_flag(FR_HOST_ADDRESSABLE);
  return static_cast<int64_t>(addressable ? storage.block.buffer : storage.native_address);
}

// Where two storages start in a common address space, if they have one. External storages can
// cover the same memory, which only their addresses reveal.
std::optional<std::pair<int64_t, int64_t>> base_addresses(const Storage& a, const Storage& b) {
  if (&a == &b) return {{0, 0}};
  const bool external =
      a.origin == Storage::Origin::kExternal || b.origin == Storage::Origin::kExternal;
  if (!external || &a.device != &b.device) return std::nullopt;
  if (address_of(a) == 0 || address_of(b) == 0) return std::nullopt;
  return {{address_of(a), address_of(b)}};
}

}  // namespace

std::byte* Tensor::host_address() const {
  check_has_data(*storage);
  return reinterpret_cast<std::byte*>(storage->block.buffer + offset);
}

std::shared_ptr<Storage> allocate_storage(Device& device, int64_t size) {
  if (dispatch_mode.recorder != nullptr) return make_placeholder(device, size);
  auto storage = std::make_shared<Storage>(device, size, Storage::Origin::kAllocated);
  storage->block = device.allocate(size);
  return storage;
}

Tensor empty(const Dims& shape, DType dtype, Device& device) {
  Tensor tensor(shape, dtype);
  tensor.storage = allocate_storage(device, tensor.bytes());
  return tensor;
}

Tensor placeholder_for(const Dims& shape, DType dtype, Device& device) {
  Tensor tensor(shape, dtype);
  tensor.storage = make_placeholder(device, tensor.bytes());
  return tensor;
}

Tensor wrap_host_memory(Tensor layout, void* address, std::shared_ptr<const void> owner,
                        bool read_only) {
  layout.offset = 0;
  const ByteRange bytes = layout.byte_range();
  layout.offset = -bytes.begin;
  layout.storage =
      std::make_shared<Storage>(embedder().host(), bytes.size(), Storage::Origin::kExternal);
  layout.storage->block.buffer = reinterpret_cast<uintptr_t>(address) + bytes.begin;
  layout.storage->owner = std::move(owner);
  layout.storage->read_only = read_only;
  return layout;
}

bool may_overlap(const Tensor& a, const Tensor& b) {
  const auto bases = base_addresses(*a.storage, *b.storage);
  if (!bases) return false;
  const ByteRange first = a.byte_range();
  const ByteRange second = b.byte_range();
  return bases->first + first.begin < bases->second + second.end &&
         bases->second + second.begin < bases->first + first.end;
}

std::optional<std::pair<size_t, size_t>> find_overlap(std::span<const Tensor* const> tensors,
                                                      std::span<const size_t> chosen) {
  struct Range {
    const void* address_space;  // A device, or a storage whose address is not known.
    ByteRange bytes;
    size_t index;
    bool is_chosen;
  };
  std::vector<Range> ranges;
  for (size_t index = 0; index < tensors.size(); ++index) {
    const Storage& storage = *tensors[index]->storage;
    const int64_t origin = address_of(storage);
    const void* address_space = origin != 0 ? static_cast<const void*>(&storage.device) : &storage;
    const ByteRange bytes = tensors[index]->byte_range();
    ranges.push_back({address_space, {origin + bytes.begin, origin + bytes.end}, index, false});
  }
  for (const size_t index : chosen) ranges[index].is_chosen = true;
  std::erase_if(ranges, [](const Range& range) { return range.bytes.size() == 0; });
  std::ranges::sort(ranges, {}, [](const Range& range) {
    return std::pair(range.address_space, range.bytes.begin);
  });

  // Of the ranges so far, the unchosen one and the chosen one that end last.
  std::array<const Range*, 2> farthest{};
  for (const Range& range : ranges) {
    for (const Range*& other : farthest) {
      if (other != nullptr &&
          (other->address_space != range.address_space || other->bytes.end <= range.bytes.begin))
        other = nullptr;
      if (other != nullptr && other->is_chosen) return {{other->index, range.index}};
      if (other != nullptr && range.is_chosen) return {{range.index, other->index}};
    }
    const Range*& same_kind = farthest[range.is_chosen ? 1 : 0];
    if (same_kind == nullptr || range.bytes.end > same_kind->bytes.end) same_kind = &range;
  }
  return std::nullopt;
}

bool is_same_view(const Tensor& a, const Tensor& b) {
  return a.storage == b.storage && a.offset == b.offset && a.dtype == b.dtype &&
         a.shape == b.shape && a.strides == b.strides;
}

}  // namespace ferrule
