#include "runtime/tensor/tensor.h"

#include <utility>
#include <vector>

#include "runtime/device/device.h"
#include "runtime/plan/recorder.h"
#include "runtime/tensor/embedder.h"
#include "runtime/tensor/tracing.h"

namespace ferrule {
namespace {

// 0 for opaque memory that no other library has seen.
int64_t address_of(const Storage& storage) {
  const bool addressable = storage.device.plugin().has_flag(FR_HOST_ADDRESSABLE);
  return static_cast<int64_t>(addressable ? storage.block.buffer : storage.native_address);
}

// Where two tensors' storages start on a common scale, if they have one. Foreign storages can
// cover the same memory, which only their addresses reveal.
std::optional<std::pair<int64_t, int64_t>> common_origins(const Storage& a, const Storage& b) {
  if (&a == &b) return {{0, 0}};
  const bool foreign =
      a.origin == Storage::Origin::kExternal || b.origin == Storage::Origin::kExternal;
  if (!foreign || &a.device != &b.device) return std::nullopt;
  if (address_of(a) == 0 || address_of(b) == 0) return std::nullopt;
  return {{address_of(a), address_of(b)}};
}

// Hands the owner of foreign memory to the queue, which drops it after the work queued so far.
void outlive_queued_work(Storage& storage, StreamScheduler& scheduler) noexcept {
  try {
    StreamScheduler::Submission(scheduler, kComputeStream, "release")
        .stage(storage.owner, storage.size);
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the device runs no more work.
  }
}

}  // namespace

Storage::Storage(Device& on, int64_t bytes, Origin from)
    : device(on),
      size(bytes),
      origin(from),
      serial(next_storage_serial.fetch_add(1, std::memory_order_relaxed)) {
  if (device.scheduler() != nullptr) error_state = std::make_shared<ErrorState>();
}

Storage::~Storage() {
  if (origin == Origin::kAllocated && block.size > 0) device.allocator().release(block);
  StreamScheduler* scheduler = device.scheduler();
  if (owner && scheduler != nullptr && !scheduler->is_idle(block))
    outlive_queued_work(*this, *scheduler);
}

std::byte* Tensor::host_address() const {
  check_has_data(*storage);
  return reinterpret_cast<std::byte*>(storage->block.buffer + offset);
}

std::shared_ptr<Storage> make_placeholder(Device& device, int64_t size) {
  return std::make_shared<Storage>(device, size, Storage::Origin::kPlaceholder);
}

std::shared_ptr<Storage> allocate_storage(Device& device, int64_t size) {
  if (is_tracing || Recorder::current() != nullptr) return make_placeholder(device, size);
  auto storage = std::make_shared<Storage>(device, size, Storage::Origin::kAllocated);
  storage->block = device.allocate(size);
  return storage;
}

Tensor empty(const Dims& shape, DType dtype, Device& device) {
  Tensor tensor(shape, dtype);
  tensor.storage = allocate_storage(device, tensor.bytes());
  if (is_tracing) [[unlikely]] {
    static const Op op{"empty", 0, 0, nullptr};
    embedder().trace({op, {}}, {tensor});
  }
  return tensor;
}

Tensor wrap_host_memory(Tensor layout, void* address, std::shared_ptr<const void> owner,
                        bool read_only) {
  layout.offset = 0;
  const ByteRange extent = layout.byte_range();
  layout.offset = -extent.begin;
  layout.storage =
      std::make_shared<Storage>(embedder().host(), extent.size(), Storage::Origin::kExternal);
  layout.storage->block.buffer = reinterpret_cast<uintptr_t>(address) + extent.begin;
  layout.storage->owner = std::move(owner);
  layout.storage->read_only = read_only;
  return layout;
}

bool may_overlap(const Tensor& a, const Tensor& b) {
  const auto origins = common_origins(*a.storage, *b.storage);
  if (!origins) return false;
  const ByteRange first = a.byte_range();
  const ByteRange second = b.byte_range();
  return origins->first + first.begin < origins->second + second.end &&
         origins->second + second.begin < origins->first + first.end;
}

std::optional<std::pair<size_t, size_t>> find_overlap(std::span<const Tensor* const> tensors,
                                                      std::span<const size_t> chosen) {
  struct Range {
    const void* scale;  // Addresses are comparable on a device, and offsets in a storage.
    ByteRange extent;
    size_t index;
    bool is_chosen;
  };
  std::vector<Range> ranges;
  for (size_t index = 0; index < tensors.size(); ++index) {
    const Storage& storage = *tensors[index]->storage;
    const int64_t origin = address_of(storage);
    const void* scale = origin != 0 ? static_cast<const void*>(&storage.device) : &storage;
    const ByteRange extent = tensors[index]->byte_range();
    ranges.push_back({scale, {origin + extent.begin, origin + extent.end}, index, false});
  }
  for (const size_t index : chosen) ranges[index].is_chosen = true;
  std::erase_if(ranges, [](const Range& range) { return range.extent.size() == 0; });
  std::ranges::sort(ranges, {},
                    [](const Range& range) { return std::pair(range.scale, range.extent.begin); });

  // Among the ranges so far that are not chosen, and that are, the one that reaches farthest.
  std::array<const Range*, 2> farthest{};
  for (const Range& range : ranges) {
    for (const Range*& other : farthest) {
      if (other != nullptr &&
          (other->scale != range.scale || other->extent.end <= range.extent.begin))
        other = nullptr;
      if (other != nullptr && other->is_chosen) return {{other->index, range.index}};
      if (other != nullptr && range.is_chosen) return {{range.index, other->index}};
    }
    const Range*& rival = farthest[range.is_chosen ? 1 : 0];
    if (rival == nullptr || range.extent.end > rival->extent.end) rival = &range;
  }
  return std::nullopt;
}

bool is_same_view(const Tensor& a, const Tensor& b) {
  return a.storage == b.storage && a.offset == b.offset && a.dtype == b.dtype &&
         a.shape == b.shape && a.strides == b.strides;
}

void check_has_data(const Storage& storage) {
  FR_CHECK(!storage.is_placeholder(), kTrace,
           "this array has no data: it stood for one while a compiled function was traced");
}

}  // namespace ferrule
