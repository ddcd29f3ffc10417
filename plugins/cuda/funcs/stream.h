// A CUDA stream, with the host callbacks that run once its queued work is done.
//
// Copies are staged through pinned memory, so a download ends with a memcpy. A kernel reports a bad
// index in pinned memory too. Those callbacks run before an event is reported as complete.
#pragma once

#include <ferrule/streams.h>

#include <array>
#include <deque>
#include <optional>
#include <span>
#include <unordered_set>
#include <variant>

#include "funcs/index_errors.h"

namespace ferrule::cuda {

// Resources of the ResourceCache, which it cannot evict while they are held here.
using Resources = std::unordered_set<std::shared_ptr<const void>>;

// A launch that checks indices.
struct IndexCheck {
  uint64_t call_id;
  int64_t axis_length;
};

// What a capture needs to remember, beyond what CUDA itself records.
struct CaptureInfo {
  std::vector<IndexCheck> checks;  // With ids that count from 0.
  bool tf32;                       // The option, by which the libraries chose their kernels.
  Resources resources;             // What the recorded work uses.
};

}  // namespace ferrule::cuda

// Only `run_callbacks` may overlap with other calls. All need the device's context to be current.
struct FrStream {
 public:
  FrStream(ferrule::cuda::ResourceCache& cache, CUstream_flags flags);
  FrStream(const FrStream&) = delete;
  FrStream& operator=(const FrStream&) = delete;
  ~FrStream();

  void upload(CUdeviceptr target, const std::byte* source, size_t size);
  void download(std::byte* target, CUdeviceptr source, size_t size);

  // Takes a ticket for each check, and returns the first. The launches must come next.
  uint32_t reserve_error_slots(FrDevice& device, std::span<const ferrule::cuda::IndexCheck> checks);

  // Holds a resource for the work that is queued next: until an event after that work is complete
  // or, during capture, for the life of the recording.
  void keep_alive(const std::shared_ptr<const void>& resource);

  // Adds a callback that releases what keep_alive holds so far, and returns callback_count().
  uint64_t add_release_callback();

  // The callbacks added so far. They can run once the work queued so far is done.
  uint64_t callback_count();
  void run_callbacks(uint64_t count);

  CUstream handle = nullptr;
  std::optional<ferrule::cuda::CaptureInfo> recording;

 private:
  struct Download {
    std::byte* target;
    const std::byte* staged;
    size_t size;
  };

  struct ErrorCheck {
    ferrule::cuda::IndexCheck check;
    ferrule::cuda::IndexErrorRing* errors;
    uint32_t ticket;
  };

  using Callback = std::variant<Download, ErrorCheck, ferrule::cuda::Resources>;

  struct Chunk {
    std::string key;                               // Of its pinned memory, in the cache.
    std::optional<ferrule::cuda::Event> last_use;  // Recorded when the chunk is full.
    uint64_t callbacks = 0;                        // At that time.
  };

  std::span<std::byte> stage(size_t wanted);
  void add(Callback callback);

  ferrule::cuda::ResourceCache& cache_;
  ferrule::cuda::Resources in_use_;  // By the work since the last event.

  std::array<Chunk, 8> chunks_;
  size_t chunk_ = 0;
  size_t used_ = 0;

  std::mutex mutex_;
  std::deque<Callback> callbacks_;
  uint64_t callbacks_run_ = 0;
};

namespace ferrule::cuda {

extern const FrStreams kStreams;

}  // namespace ferrule::cuda
