#include "runtime/plan/arena.h"

#include <algorithm>
#include <iterator>

#include "runtime/base/error.h"
#include "runtime/base/shape.h"

namespace ferrule {

int64_t Arena::allocate(int64_t size) {
  if (const auto fit = std::ranges::lower_bound(by_size_, Gap(size, 0)); fit != by_size_.end()) {
    const auto [gap_size, offset] = *fit;
    remove_gap(offset, gap_size);
    if (gap_size > size) add_gap(offset + size, gap_size - size);
    return offset;
  }
  int64_t offset = size_;
  if (!by_offset_.empty() && by_offset_.back().first + by_offset_.back().second == size_) {
    offset = by_offset_.back().first;
    remove_gap(offset, size_ - offset);
  }
  size_ = offset + size;
  FR_CHECK(size_ <= kMaxBytes, kOutOfMemory, "the plan needs more than 2**60 bytes");
  return offset;
}

void Arena::free(int64_t offset, int64_t size) {
  const auto next = std::ranges::lower_bound(by_offset_, Gap(offset, 0));
  const Gap before = next != by_offset_.begin() ? *std::prev(next) : Gap(-1, 0);
  const Gap after = next != by_offset_.end() ? *next : Gap(-1, 0);
  if (after.first == offset + size) {
    size += after.second;
    remove_gap(after.first, after.second);
  }
  if (before.first + before.second == offset) {
    offset = before.first;
    size += before.second;
    remove_gap(before.first, before.second);
  }
  add_gap(offset, size);
}

void Arena::add_gap(int64_t offset, int64_t size) {
  by_offset_.emplace(std::ranges::lower_bound(by_offset_, Gap(offset, size)), offset, size);
  by_size_.emplace(std::ranges::lower_bound(by_size_, Gap(size, offset)), size, offset);
}

void Arena::remove_gap(int64_t offset, int64_t size) {
  by_offset_.erase(std::ranges::lower_bound(by_offset_, Gap(offset, size)));
  by_size_.erase(std::ranges::lower_bound(by_size_, Gap(size, offset)));
}

}  // namespace ferrule
