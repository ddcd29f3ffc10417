#include "runtime/plan/arena.h"

#include <iterator>

#include "runtime/base/error.h"
#include "runtime/base/shape.h"

namespace ferrule {

int64_t Arena::allocate(int64_t size) {
  if (const auto fit = by_size_.lower_bound({size, 0}); fit != by_size_.end()) {
    const auto [gap_size, offset] = *fit;
    remove_gap(gaps_.find(offset));
    if (gap_size > size) add_gap(offset + size, gap_size - size);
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

void Arena::free(int64_t offset, int64_t size) {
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
