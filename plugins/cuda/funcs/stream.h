// A CUDA stream, and what the host still has to do once its work is done.
//
// Copies pass through pinned memory, so a download ends with a memcpy. A kernel that meets a bad
// index leaves it in pinned memory too. Both are settled before an event is seen as complete.
#pragma once

#include <ferrule/streams.h>

#include <array>
#include <deque>
#include <optional>
#include <span>
#include <variant>

#include "funcs/faults.h"

namespace ferrule::cuda {

// A launch that checks indices.
struct IndexCheck {
  uint64_t call_id;
  int64_t axis_length;
};

// What a stream that is capturing has been given, beyond what CUDA itself records.
struct Recording {
  std::vector<IndexCheck> checks;  // With ids that count from 0.
  bool tf32;                       // The option, by which the libraries chose their kernels.
};

}  // namespace ferrule::cuda

// Only `settle` may overlap with other calls. All need the device's context.
struct FrStream {
 public:
  explicit FrStream(CUstream_flags flags);
  FrStream(const FrStream&) = delete;
  FrStream& operator=(const FrStream&) = delete;
  ~FrStream();

  void upload(CUdeviceptr target, const std::byte* source, size_t size);
  void download(std::byte* target, CUdeviceptr source, size_t size);

  // Takes a ticket for each check, and returns the first. The launches must come next.
  uint32_t expect(FrDevice& device, std::span<const ferrule::cuda::IndexCheck> checks);

  // How many chores there have been. Once the work queued so far is done, they can be settled.
  uint64_t chore_count();
  void settle(uint64_t count);

  CUstream handle = nullptr;
  std::optional<ferrule::cuda::Recording> recording;

 private:
  struct Download {
    std::byte* target;
    const std::byte* staged;
    size_t size;
  };

  struct Inspection {
    ferrule::cuda::IndexCheck check;
    ferrule::cuda::Faults* faults;
    uint32_t ticket;
  };

  struct Chunk {
    std::optional<ferrule::cuda::PinnedMemory> memory;
    std::optional<ferrule::cuda::Event> last_use;  // Recorded when the chunk is full.
    uint64_t chores = 0;                           // At that time.
  };

  std::span<std::byte> stage(size_t wanted);
  void add(const std::variant<Download, Inspection>& chore);

  std::array<Chunk, 8> chunks_;
  size_t chunk_ = 0;
  size_t used_ = 0;

  std::mutex mutex_;
  std::deque<std::variant<Download, Inspection>> chores_;
  uint64_t settled_ = 0;
};

namespace ferrule::cuda {

extern const FrStreams kStreams;

}  // namespace ferrule::cuda
