// One allocation of device memory, and what the runtime must remember about it.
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
  // For each lane, the position in the device's StreamScheduler of the last work that used the
  // block. It outlasts the array, so the next owner waits for that work too.
  std::array<uint64_t, 2> last_use{};
};

// Whether an array's contents came from failed work. The StreamScheduler shares it, and guards it,
// so that it can follow a failure through arrays whose memory has long been reused.
struct ErrorState {
  std::shared_ptr<const Error> failure;
};

}  // namespace ferrule
