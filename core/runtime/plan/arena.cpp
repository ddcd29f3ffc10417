#include "runtime/plan/arena.h"

#include <bit>

#include "runtime/base/error.h"
#include "runtime/base/shape.h"
#include "runtime/device/device.h"

namespace ferrule {

int64_t transient_size(const Device& device, int64_t size) {
  constexpr int64_t kLargestRounded = int64_t{256} << 20;
  if (!device.is_host() || size > kLargestRounded) return size;
  return static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(size)));
}

int64_t Arena::take(int64_t size) {
  if (const auto fit = by_size_.lower_bound({size, 0}); fit != by_size_.end()) {
    const auto [room, offset] = *fit;
    remove_gap(gaps_.find(offset));
    if (room > size) add_gap(offset + size, room - size);
    return offset;
  }
  int64_t offset = size_;
  if (!gaps_.empty() && gaps_.rbegin()->first + gaps_.rbegin()->second == size_) {
    offset = gaps_.rbegin()->first;
    remove_gap(std::prev(gaps_.end()));
  }
  size_ = offset + size;
  FR_CHECK(size_ <= kMaxBytes, kOutOfMemory, "the plan needs more than 2**60 bytes");
  return offset;
}

void Arena::give_back(int64_t offset, int64_t size) {
  if (const auto after = gaps_.find(offset + size); after != gaps_.end()) {
    size += after->second;
    remove_gap(after);
  }
  if (auto before = gaps_.lower_bound(offset); before != gaps_.begin()) {
    if (--before; before->first + before->second == offset) {
      offset = before->first;
      size += before->second;
      remove_gap(before);
    }
  }
  add_gap(offset, size);
}

void Arena::add_gap(int64_t offset, int64_t size) {
  gaps_[offset] = size;
  by_size_.emplace(size, offset);
}

void Arena::remove_gap(Gaps::iterator gap) {
  by_size_.erase({gap->second, gap->first});
  gaps_.erase(gap);
}

}  // namespace ferrule
