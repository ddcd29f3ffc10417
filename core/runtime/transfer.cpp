#include "runtime/transfer.h"

#include <utility>

#include "runtime/builtins.h"
#include "runtime/device.h"
#include "runtime/embedder.h"
#include "runtime/profiler.h"

namespace ferrule {
namespace {

enum class Direction : uint8_t { kToHost, kToDevice };

// Copies all of the contiguous `host` tensor to or from the bytes at `offset`, or queues that.
void copy_bytes(Direction direction, const Tensor& host, Storage& storage, int64_t offset) {
  check_has_data(storage);
  Driver& driver = storage.device.driver();
  Queue* queue = storage.device.queue();
  const bool to_host = direction == Direction::kToHost;
  const char* name = to_host ? "copy_to_host" : "copy_to_device";
  const int64_t size = host.bytes();
  if (size == 0) return;
  ProfileSpan::count_bytes_moved(size);

  if (queue != nullptr) queue->throttle();
  const Blocking blocking(size >= kBlockingBytes);
  std::optional<Queue::Submission> submission;
  if (queue != nullptr) {
    submission.emplace(*queue, kCopy, name);
    to_host ? submission->read(storage) : submission->write(storage);
    submission->stage(host.storage, size);
  }
  FrStream* stream = submission ? submission->stream() : nullptr;
  driver.call(name, [&](FrError* error) {
    const FrBuffer buffer = storage.block.buffer;
    std::byte* address = host.host_address();
    return to_host ? driver.table().copy_to_host(driver.handle(), stream, buffer, offset, address,
                                                 size, error)
                   : driver.table().copy_to_device(driver.handle(), stream, buffer, offset, address,
                                                   size, error);
  });
}

// A host copy of every byte from the tensor's lowest element to its highest, gaps included.
Tensor download_extent(const Tensor& tensor) {
  const Extent extent = tensor.extent();
  Tensor bytes = empty({extent.size()}, DType::kUInt8, embedder().host());
  copy_bytes(Direction::kToHost, bytes, *tensor.storage, extent.begin);
  if (Queue* queue = tensor.device().queue()) queue->wait_to_read(*tensor.storage);
  return bytes;
}

Tensor view_in_extent(const Tensor& tensor, const Tensor& extent_bytes) {
  Tensor view = tensor;
  view.storage = extent_bytes.storage;
  view.offset -= tensor.extent().begin;
  return view;
}

bool is_private(const Tensor& tensor) {
  return tensor.storage.use_count() == 1 && tensor.storage->origin == Storage::Origin::kAllocated;
}

}  // namespace

Tensor download(const Tensor& tensor) {
  const bool mostly_gaps = tensor.extent().size() > 2 * tensor.bytes() + kBlockingBytes;
  if (mostly_gaps && has_strided_copy(tensor.device(), tensor.dtype)) {
    return download(contiguous_copy(tensor));
  }
  return view_in_extent(tensor, download_extent(tensor));
}

void upload(Tensor source, const Tensor& target) {
  Device& device = target.device();
  device.driver().check_ready();
  // A strided target is patched on the host and written back whole. No other upload may land in
  // its gaps meanwhile.
  std::unique_lock lock(device.upload_mutex(), std::try_to_lock);
  if (!lock) {
    const Blocking blocking;
    lock.lock();
  }
  if (!target.is_contiguous()) {
    const Tensor bytes = download_extent(target);
    copy_into(source, view_in_extent(target, bytes));
    copy_bytes(Direction::kToDevice, bytes, *target.storage, target.extent().begin);
    return;
  }
  const bool needs_snapshot = device.queue() != nullptr && !is_private(source);
  if (needs_snapshot || !source.is_contiguous()) source = contiguous_copy(source);
  copy_bytes(Direction::kToDevice, source, *target.storage, target.offset);
}

Tensor copy_to_device(const Tensor& tensor, Device& device) {
  Tensor on_host = tensor;
  if (!tensor.device().is_host()) {
    ProfileSpan span("to_host", tensor.device(), tensor.dtype, Route::kTransfer);
    on_host = download(tensor);
    if (!on_host.is_contiguous()) on_host = contiguous_copy(on_host);
    span.finish();
  }
  if (device.is_host()) return on_host;

  ProfileSpan span("to_device", device, tensor.dtype, Route::kTransfer);
  Tensor result = empty(tensor.shape, tensor.dtype, device);
  upload(std::move(on_host), result);
  span.finish();
  return result;
}

}  // namespace ferrule
