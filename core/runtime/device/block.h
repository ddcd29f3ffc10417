// One allocation of device memory.
#pragma once

#include <ferrule/extension.h>

#include <array>
#include <cstdint>
#include <memory>

#include "runtime/base/error.h"

namespace ferrule {

// The two streams of a device.
enum StreamId : uint8_t { kComputeStream, kCopyStream };

struct Block {
  FrBuffer buffer = 0;
  int64_t size = 0;
  // For each stream, the StreamScheduler's sequence number of the last work that used the block. It
  // outlives the array, so the block's next owner waits for that work too.
  std::array<uint64_t, 2> last_use{};
};

// A storage is poisoned if the launch that wrote it failed, or read a poisoned storage. The
// StreamScheduler shares this state, and its lock guards it, so that a failure can propagate
// through storages that have long been freed.
struct ErrorState {
  std::shared_ptr<const Error> failure;
};

}  // namespace ferrule
