// Lays a plan's temporaries out in one block, so that each reuses the room of those that are dead.
#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <utility>

namespace ferrule {

class Device;

// What to allocate for `size` bytes that are needed during one run. On the host, where untouched
// pages cost nothing, there are few such sizes, so that runs on different shapes share their
// blocks.
int64_t transient_size(const Device& device, int64_t size);

// It only deals in offsets. The block itself is allocated when the plan runs.
class Arena {
 public:
  // The offset of the smallest gap that fits, or else of new room at the end.
  int64_t take(int64_t size);
  void give_back(int64_t offset, int64_t size);

  // How large the block must be.
  int64_t size() const { return size_; }

 private:
  using Gaps = std::map<int64_t, int64_t>;  // Sizes by offset.

  void add_gap(int64_t offset, int64_t size);
  void remove_gap(Gaps::iterator gap);

  Gaps gaps_;
  std::set<std::pair<int64_t, int64_t>> by_size_;  // The same, as (size, offset).
  int64_t size_ = 0;
};

}  // namespace ferrule
