#include "runtime/device/storage.h"

#include <array>
#include <new>
#include <utility>

#include "runtime/device/device.h"

namespace ferrule {
namespace {

using Owner = std::shared_ptr<const void>;

std::atomic<uint64_t> next_serial = 0;

// Moves it into an object whose destructor never runs.
void leak(Owner& owner) noexcept {
  alignas(Owner) std::array<std::byte, sizeof(Owner)> bytes{};
  new (bytes.data()) Owner(std::move(owner));
}

// Hands the owner of external memory to the scheduler, which drops it after the work queued so far.
void release_after_queued_work(Storage& storage, StreamScheduler& scheduler) noexcept {
  try {
    StreamScheduler::Submission(scheduler, kComputeStream, "release")
        .keep_alive(storage.owner, storage.size);
  } catch (const std::bad_alloc&) {
    leak(storage.owner);             // Queued work may still use the memory.
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the device runs no more work.
  }
}

}  // namespace

Storage::Storage(Device& on, int64_t bytes, Origin from)
    : device(on),
      size(bytes),
      origin(from),
      serial(next_serial.fetch_add(1, std::memory_order_relaxed)) {
  if (device.scheduler() != nullptr) error_state = std::make_shared<ErrorState>();
}

Storage::~Storage() {
  if (origin == Origin::kAllocated && block.size > 0) device.allocator().free(block);
  StreamScheduler* scheduler = device.scheduler();
  if (owner && scheduler != nullptr && !scheduler->is_idle(block)) {
    release_after_queued_work(*this, *scheduler);
  }
}

uint64_t next_storage_serial() { return next_serial; }

std::shared_ptr<Storage> make_placeholder(Device& device, int64_t size) {
  return std::make_shared<Storage>(device, size, Storage::Origin::kPlaceholder);
}

void check_has_data(const Storage& storage) {
  FR_CHECK(!storage.is_placeholder(), kTrace,
           "this array has no data: it stood for one while a compiled function was traced");
}

}  // namespace ferrule
