// The caching allocator. Blocks are never split, since a plugin's buffer handles are opaque.
//
// A block is freed as soon as its storage dies, perhaps with work still queued on it. Reusing it at
// once is safe, because the StreamScheduler orders each new use after Block::last_use. Returning it
// to the plugin has to wait until that work has finished.
#pragma once

#include <chrono>
#include <deque>
#include <optional>
#include <vector>

#include "runtime/base/platform.h"
#include "runtime/device/block.h"
#include "runtime/device/stream_scheduler.h"
#include "runtime/plugin/driver.h"

namespace ferrule {

class Allocator {
 public:
  struct Usage {
    int64_t live = 0;    // Bytes in arrays.
    int64_t cached = 0;  // Bytes kept for reuse.
    int64_t peak = 0;    // The most that `live` has been.
  };

  // `scheduler` is null without streams, and `total_memory` is 0 if it is not known.
  Allocator(Driver& driver, const StreamScheduler* scheduler, int64_t total_memory);

  // At least `size` bytes. It never waits for the device, so it can fail while the cached blocks
  // are merely in use by queued work.
  Block allocate(int64_t size);

  void free(const Block& block) noexcept;

  // The size to allocate for a short-lived block of `size` bytes, a power of two. A large one
  // reuses a cached block of a higher power, or else replaces those of lower ones, so that the
  // cache holds one workspace, and not one of each size.
  int64_t fit_workspace(int64_t size);

  // Returns every idle cached block to the plugin.
  void empty_cache() noexcept { shrink_to(0); }

  Usage usage();

 private:
  struct Cached {
    Block block;
    uint64_t released_at;
  };

  Block allocate_from_plugin(int64_t size);
  void return_to_plugin(const Block& block) noexcept;
  bool is_idle(const Block& block) const {
    return scheduler_ == nullptr || scheduler_->is_idle(block);
  }
  void count_as_live(const Block& block);
  void shrink_to(int64_t cached_bytes) noexcept;
  void return_stale_blocks() noexcept;
  std::optional<Block> take_idle(size_t bin, uint64_t released_by);
  std::optional<Block> take_oldest_idle(int64_t cached_bytes);

  Driver& driver_;
  const StreamScheduler* scheduler_;
  int64_t cache_cap_;

  ForkSafeMutex mutex_;
  std::vector<std::deque<Cached>> bins_;  // One per size class, oldest first.
  uint64_t clock_ = 0;
  // When return_stale_blocks last looked, and clock_ at that time.
  std::chrono::steady_clock::time_point last_sweep_time_;
  uint64_t last_sweep_clock_ = 0;
  Usage usage_;
};

}  // namespace ferrule
