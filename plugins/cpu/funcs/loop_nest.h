// Walking several strided tensors of one shape in step.
#pragma once

#include <ferrule/extension.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <span>

namespace ferrule::cpu {

inline constexpr int kMaxOperands = 4;

// A distance in bytes for each operand.
using Offsets = std::array<int64_t, kMaxOperands>;

struct Loop {
  int64_t length = 1;
  Offsets stride{};
};

// Nested loops, innermost first. Those from `depth` on have length 1.
struct LoopNest {
  std::array<Loop, FR_MAX_RANK> loops;
  int depth = 0;

  // Loops over the shape of the first operand, on the axes whose bits are set in `axes`. They
  // follow that operand's order in memory, and are merged wherever every operand allows it.
  static LoopNest over(std::span<const FrTensor* const> operands, uint64_t axes = ~uint64_t{0});

  [[nodiscard]] int64_t count() const;
};

// One iteration of a nest, which must outlive it.
class Cursor {
 public:
  Cursor(const LoopNest& nest, int64_t position);

  [[nodiscard]] const Offsets& offsets() const { return offsets_; }
  [[nodiscard]] int64_t index(int level) const { return index_[level]; }

  // Moves on by `steps`, which may reach the end of the innermost loop but not pass it.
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

// Calls `body(offsets, length)` for each stretch of the innermost loop in iterations [begin, end).
template <class Body>
void for_each_run(const LoopNest& nest, int64_t begin, int64_t end, const Body& body) {
  for (Cursor cursor(nest, begin); begin < end;) {
    const int64_t length = std::min(nest.loops[0].length - cursor.index(0), end - begin);
    body(cursor.offsets(), length);
    cursor.advance(length);
    begin += length;
  }
}

}  // namespace ferrule::cpu
