// Iteration over several strided tensors of one shape, like NumPy's nditer.
#pragma once

#include <ferrule/extension.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <span>

namespace ferrule::cpu {

inline constexpr int kMaxOperands = 4;

// A byte offset, or a byte stride, for each operand.
using Offsets = std::array<int64_t, kMaxOperands>;

struct Loop {
  int64_t length = 1;
  Offsets stride{};
};

// Nested loops, innermost first. Those from `depth` on have length 1.
struct LoopNest {
  std::array<Loop, FR_MAX_RANK> loops;
  int depth = 0;

  // Loops over the first operand's shape, on the axes whose bits are set in `axes`. They are
  // ordered by that operand's strides, and coalesced wherever every operand allows it.
  static LoopNest over(std::span<const FrTensor* const> operands, uint64_t axes = ~uint64_t{0});

  [[nodiscard]] int64_t count() const;
};

// A position in a nest, which must outlive the iterator.
class LoopIterator {
 public:
  LoopIterator(const LoopNest& nest, int64_t position);

  [[nodiscard]] const Offsets& offsets() const { return offsets_; }
  [[nodiscard]] int64_t index(int level) const { return index_[level]; }

  // Advances by `steps`, which may reach the end of the innermost loop but not pass it.
  void advance(int64_t steps = 1) {
    for (int level = 0; level < nest_->depth; ++level, steps = 1) {
      const int64_t length = nest_->loops[level].length;
      if (index_[level] + steps < length) {
        move(level, steps);
        return;
      }
      move(level, -index_[level]);
    }
  }

 private:
  void move(int level, int64_t steps) {
    index_[level] += steps;
    for (int i = 0; i < kMaxOperands; ++i) offsets_[i] += steps * nest_->loops[level].stride[i];
  }

  const LoopNest* nest_;
  std::array<int64_t, FR_MAX_RANK> index_{};
  Offsets offsets_{};
};

// Calls `body(offsets, length)` for each run of the innermost loop in iterations [begin, end).
template <class Body>
void for_each_run(const LoopNest& nest, int64_t begin, int64_t end, const Body& body) {
  for (LoopIterator cursor(nest, begin); begin < end;) {
    const int64_t length = std::min(nest.loops[0].length - cursor.index(0), end - begin);
    body(cursor.offsets(), length);
    cursor.advance(length);
    begin += length;
  }
}

}  // namespace ferrule::cpu
