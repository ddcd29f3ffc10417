#include "runtime/device/allocator.h"

#include <algorithm>
#include <bit>
#include <new>
#include <utility>

#include "runtime/base/shape.h"

namespace ferrule {
namespace {

constexpr int64_t kMiB = int64_t{1} << 20;
constexpr int64_t kCacheCapIfTotalUnknown = 1024 * kMiB;
constexpr int64_t kMinCacheLimit = 16 * kMiB;

// Size classes step by 64 bytes up to 1 KiB, and then by an eighth of each power of two, so a large
// block wastes at most 12.5%.
int step_bits(int64_t size) {
  const int width = static_cast<int>(std::bit_width(static_cast<uint64_t>(size - 1)));
  return std::max(6, width - 4);
}

int64_t round_up_to_class(int64_t size) {
  const int bits = step_bits(size);
  return (((size - 1) >> bits) + 1) << bits;
}

// The largest class that is no larger than `size`, which is at least 64.
size_t bin_of(int64_t size) {
  const int bits = step_bits(size);
  return static_cast<size_t>(int64_t{8} * (bits - 6) + (size >> bits) - 1);
}

}  // namespace

Allocator::Allocator(Driver& driver, const StreamScheduler* scheduler, int64_t total_memory)
    : driver_(driver),
      scheduler_(scheduler),
      cache_cap_(total_memory > 0 ? total_memory / 4 : kCacheCapIfTotalUnknown),
      bins_(bin_of(kMaxBytes) + 1) {}

Block Allocator::allocate(int64_t size) {
  driver_.check_ready();
  size = std::max<int64_t>(size, 64);
  const int64_t rounded = round_up_to_class(size);
  {
    const std::scoped_lock lock(mutex_);
    std::deque<Cached>& bin = bins_[bin_of(rounded)];
    if (!bin.empty()) {
      const Block block = bin.back().block;
      bin.pop_back();
      usage_.cached -= block.size;
      count_as_live(block);
      return block;
    }
  }
  if (driver_.plugin().has_flag(FR_HOST)) return_stale_blocks();
  try {
    return allocate_from_plugin(rounded);
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::kOutOfMemory) throw;
  }
  empty_cache();
  return allocate_from_plugin(size);
}

void Allocator::free(const Block& block) noexcept {
  int64_t limit = 0;
  try {
    const std::scoped_lock lock(mutex_);
    usage_.live -= block.size;
    bins_[bin_of(block.size)].push_back({block, ++clock_});
    usage_.cached += block.size;
    // Tied to the peak, so that the cache stays in proportion when shapes keep changing.
    limit = std::min(cache_cap_, std::max(kMinCacheLimit, 2 * usage_.peak));
    if (usage_.cached <= limit) return;
  } catch (const std::bad_alloc&) {
    // It cannot be cached. If queued work may still use it, it is left until the device closes.
    if (is_idle(block)) return_to_plugin(block);
    return;
  }
  shrink_to(limit);
}

int64_t Allocator::fit_workspace(int64_t size) {
  constexpr int64_t kLarge = 16 * kMiB;
  if (size < kLarge) return size;
  {
    const std::scoped_lock lock(mutex_);
    for (int64_t larger = size; larger <= usage_.cached; larger *= 2) {
      if (!bins_[bin_of(larger)].empty()) return larger;
    }
  }
  for (int64_t smaller = kLarge; smaller < size; smaller *= 2) {
    if (const auto block = take_idle(bin_of(smaller), UINT64_MAX)) return_to_plugin(*block);
  }
  return size;
}

Allocator::Usage Allocator::usage() {
  const std::scoped_lock lock(mutex_);
  return usage_;
}

Block Allocator::allocate_from_plugin(int64_t size) {
  Block block{.size = size};
  driver_.call("allocate", [&](FrError* error) {
    return driver_.table().allocate(driver_.handle(), size, &block.buffer, error);
  });
  FR_CHECK(block.buffer != 0 || !driver_.plugin().has_flag(FR_HOST_ADDRESSABLE), kDevice,
           "allocate on ", driver_.name(), ": the plugin gave a null address");
  const std::scoped_lock lock(mutex_);
  count_as_live(block);
  return block;
}

void Allocator::return_to_plugin(const Block& block) noexcept {
  driver_.call_if_ready([&] { driver_.table().deallocate(driver_.handle(), block.buffer); });
}

void Allocator::count_as_live(const Block& block) {
  usage_.live += block.size;
  usage_.peak = std::max(usage_.peak, usage_.live);
}

void Allocator::shrink_to(int64_t cached_bytes) noexcept {
  while (const std::optional<Block> block = take_oldest_idle(cached_bytes)) {
    return_to_plugin(*block);
  }
}

// When shapes keep changing, every size class fills with blocks that are seldom reused, where
// malloc could split and merge them. Large blocks stay, since new ones would take page faults.
void Allocator::return_stale_blocks() noexcept {
  constexpr int64_t kSmall = 4 * kMiB;
  const auto now = std::chrono::steady_clock::now();
  uint64_t stale_until = 0;
  {
    const std::scoped_lock lock(mutex_);
    if (now - last_sweep_time_ < std::chrono::seconds(1)) return;
    last_sweep_time_ = now;
    stale_until = std::exchange(last_sweep_clock_, clock_);
    if (usage_.cached <= kMinCacheLimit) return;
  }
  for (size_t bin = 0; bin < bin_of(kSmall); ++bin) {
    while (const std::optional<Block> block = take_idle(bin, stale_until)) return_to_plugin(*block);
  }
}

std::optional<Block> Allocator::take_idle(size_t bin, uint64_t released_by) {
  const std::scoped_lock lock(mutex_);
  std::deque<Cached>& blocks = bins_[bin];
  if (blocks.empty()) return std::nullopt;
  const auto [block, released_at] = blocks.front();
  if (released_at > released_by || !is_idle(block)) return std::nullopt;
  blocks.pop_front();
  usage_.cached -= block.size;
  return block;
}

std::optional<Block> Allocator::take_oldest_idle(int64_t cached_bytes) {
  const std::scoped_lock lock(mutex_);
  if (usage_.cached <= cached_bytes) return std::nullopt;
  std::deque<Cached>* oldest = nullptr;
  for (std::deque<Cached>& bin : bins_) {
    if (bin.empty() || !is_idle(bin.front().block)) continue;
    if (oldest == nullptr || bin.front().released_at < oldest->front().released_at) oldest = &bin;
  }
  if (oldest == nullptr) return std::nullopt;
  const Block block = oldest->front().block;
  oldest->pop_front();
  usage_.cached -= block.size;
  return block;
}

}  // namespace ferrule
