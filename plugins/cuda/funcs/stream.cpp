#include "funcs/stream.h"

#include <cstring>
#include <utility>

using namespace ferrule::cuda;

namespace {

constexpr size_t kChunkSize = size_t{2} << 20;
constexpr size_t kStagingAlignment = 256;

void report(const IndexCheck& check, int64_t index) {
  const std::string message = "index " + std::to_string(index) +
                              " is out of range for an axis of length " +
                              std::to_string(check.axis_length);
  runtime->report_failure(check.call_id, FR_INDEX_OUT_OF_RANGE, message.c_str());
}

}  // namespace

FrStream::FrStream(ResourceCache& cache, CUstream_flags flags) : cache_(cache) {
  for (Chunk& chunk : chunks_) {
    chunk.key = "staging " + std::to_string(reinterpret_cast<uintptr_t>(&chunk));
  }
  check(cu().stream_create(&handle, flags));
}

FrStream::~FrStream() { cu().stream_destroy(handle); }

void FrStream::upload(CUdeviceptr target, const std::byte* source, size_t size) {
  for (size_t done = 0; done < size;) {
    const std::span<std::byte> staged = stage(size - done);
    std::memcpy(staged.data(), source + done, staged.size());
    check(cu().copy_to_device(target + done, staged.data(), staged.size(), handle));
    done += staged.size();
  }
}

void FrStream::download(std::byte* target, CUdeviceptr source, size_t size) {
  for (size_t done = 0; done < size;) {
    const std::span<std::byte> staged = stage(size - done);
    check(cu().copy_to_host(staged.data(), source + done, staged.size(), handle));
    add(Download{target + done, staged.data(), staged.size()});
    done += staged.size();
  }
}

// Staging memory for some or all of the bytes. It waits only if every chunk is still in use.
std::span<std::byte> FrStream::stage(size_t wanted) {
  if (used_ >= kChunkSize) {
    chunks_[chunk_].last_use.emplace(handle);
    chunks_[chunk_].callbacks = callback_count();
    chunk_ = (chunk_ + 1) % chunks_.size();
    used_ = 0;
  }
  Chunk& chunk = chunks_[chunk_];
  if (chunk.last_use) {
    check(cu().event_synchronize(chunk.last_use->handle()));
    run_callbacks(chunk.callbacks);
    chunk.last_use.reset();
  }
  const auto memory = cache_.get<PinnedMemory>(
      chunk.key, [] { return std::make_shared<PinnedMemory>(kChunkSize); });
  keep_alive(memory);
  const std::span room(static_cast<std::byte*>(memory->data()) + used_,
                       std::min(wanted, kChunkSize - used_));
  used_ += (room.size() + kStagingAlignment - 1) / kStagingAlignment * kStagingAlignment;
  return room;
}

// Kernels run on one stream of a device, so every ticket in use is among this stream's callbacks.
uint32_t FrStream::reserve_error_slots(FrDevice& device, std::span<const IndexCheck> checks) {
  std::unique_lock lock(mutex_);
  const bool could_wrap = callbacks_.size() + checks.size() > gpu::kErrorSlots;
  lock.unlock();
  if (could_wrap) {
    check(cu().stream_synchronize(handle));
    run_callbacks(callback_count());
  }
  auto& errors = device.state<IndexErrorRing>();
  const uint32_t first = errors.next_ticket;
  for (const IndexCheck& index_check : checks)
    add(ErrorCheck{index_check, &errors, errors.next_ticket++});
  return first;
}

void FrStream::keep_alive(const std::shared_ptr<const void>& resource) {
  (recording ? recording->resources : in_use_).insert(resource);
}

uint64_t FrStream::add_release_callback() {
  if (in_use_.empty()) return callback_count();
  // In place, so that nothing is released if there is no memory for the callback.
  const std::scoped_lock lock(mutex_);
  std::get<Resources>(callbacks_.emplace_back(Resources{})).swap(in_use_);
  return callbacks_run_ + callbacks_.size();
}

void FrStream::add(Callback callback) {
  const std::scoped_lock lock(mutex_);
  callbacks_.push_back(std::move(callback));
}

uint64_t FrStream::callback_count() {
  const std::scoped_lock lock(mutex_);
  return callbacks_run_ + callbacks_.size();
}

void FrStream::run_callbacks(uint64_t count) {
  const std::scoped_lock lock(mutex_);
  for (; callbacks_run_ < count; ++callbacks_run_, callbacks_.pop_front()) {
    if (const auto* download = std::get_if<Download>(&callbacks_.front())) {
      std::memcpy(download->target, download->staged, download->size);
    } else if (const auto* pending = std::get_if<ErrorCheck>(&callbacks_.front())) {
      gpu::IndexError& entry = pending->errors->at(pending->ticket);
      if (entry.is_set != 0) report(pending->check, std::exchange(entry, {}).index);
    }
  }
}

struct FrEvent {
  explicit FrEvent(FrStream& on)
      : stream(on), callbacks(on.add_release_callback()), event(on.handle) {}

  FrStream& stream;
  uint64_t callbacks;
  Event event;
};

namespace ferrule::cuda {
namespace {

// A blocking stream: it synchronizes with the legacy default stream, which PyTorch and CuPy use.
// They drop an array of ours as soon as their work is queued, and our next op may reuse its memory.
FrCode create_stream(FrDevice* device, FrStream** stream, FrError* error) {
  return on_device(device, error,
                   [&] { *stream = new FrStream(device->cache, CU_STREAM_DEFAULT); });
}

void destroy_stream(FrDevice* device, FrStream* stream) {
  ignore_errors_on_device(device, [&] { delete stream; });
}

FrCode record_event(FrDevice* device, FrStream* stream, FrEvent** event, FrError* error) {
  return on_device(device, error, [&] { *event = new FrEvent(*stream); });
}

FrCode wait_event(FrDevice* device, FrStream* stream, FrEvent* event, FrError* error) {
  return on_device(device, error,
                   [&] { check(cu().stream_wait(stream->handle, event->event.handle(), 0)); });
}

// CUDA has no wait with a time limit, so the runtime does the waiting.
FrCode poll_event(FrDevice* device, FrEvent* event, int64_t, FrError* error) {
  CUresult result = CUDA_SUCCESS;
  const FrCode code = on_device(device, error, [&] {
    result = cu().event_query(event->event.handle());
    if (result == CUDA_ERROR_NOT_READY) return;
    check(result);
    event->stream.run_callbacks(event->callbacks);
  });
  return result == CUDA_ERROR_NOT_READY ? FR_PENDING : code;
}

void release_event(FrDevice* device, FrEvent* event) {
  ignore_errors_on_device(device, [&] { delete event; });
}

}  // namespace

const FrStreams kStreams{FR_STREAMS_SIZE, create_stream, destroy_stream, record_event,
                         wait_event,      poll_event,    release_event};

}  // namespace ferrule::cuda
