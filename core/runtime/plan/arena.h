// Assigns a plan's temporaries to offsets in one block, reusing the space of those that are dead.
#pragma once

#include <cstdint>
#include <utility>
#include <vector>

namespace ferrule {

// It only deals in offsets. The block itself is allocated when the plan runs.
class Arena {
 public:
  // Best fit: the offset of the smallest free gap that is large enough, or else at the end.
  int64_t allocate(int64_t size);
  void free(int64_t offset, int64_t size);

  // How large the block must be.
  int64_t size() const { return size_; }

 private:
  using Gap = std::pair<int64_t, int64_t>;

  void add_gap(int64_t offset, int64_t size);
  void remove_gap(int64_t offset, int64_t size);

  // Sorted vectors, since there are few gaps and a tree would allocate for each.
  std::vector<Gap> by_offset_;  // As (offset, size).
  std::vector<Gap> by_size_;    // The same, as (size, offset).
  int64_t size_ = 0;
};

}  // namespace ferrule
