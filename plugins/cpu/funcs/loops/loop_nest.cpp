#include "funcs/loops/loop_nest.h"

#include <cstdlib>
#include <limits>
#include <utility>

#include "funcs/base/tensor.h"

namespace ferrule::cpu {
namespace {

// Loops with larger strides go further out, and a broadcast one (stride 0) goes outermost.
int64_t sort_key(const Loop& loop) {
  return loop.stride[0] == 0 ? std::numeric_limits<int64_t>::max() : std::abs(loop.stride[0]);
}

bool can_coalesce(const Loop& inner, const Loop& outer) {
  for (int i = 0; i < kMaxOperands; ++i) {
    if (outer.stride[i] != inner.stride[i] * inner.length) return false;
  }
  return true;
}

void coalesce(LoopNest& nest) {
  int kept = std::min(nest.depth, 1);
  for (int level = 1; level < nest.depth; ++level) {
    const Loop loop = std::exchange(nest.loops[level], Loop{});
    if (can_coalesce(nest.loops[kept - 1], loop)) {
      nest.loops[kept - 1].length *= loop.length;
    } else {
      nest.loops[kept++] = loop;
    }
  }
  nest.depth = kept;
}

}  // namespace

LoopNest LoopNest::over(std::span<const FrTensor* const> operands, uint64_t axes) {
  LoopNest nest;
  for (int axis = operands[0]->rank - 1; axis >= 0; --axis) {
    Loop loop{.length = operands[0]->shape[axis]};
    if (loop.length == 1 || ((axes >> axis) & 1) == 0) continue;
    for (size_t i = 0; i < operands.size(); ++i) {
      loop.stride[i] = operands[i]->strides[axis] * element_size(*operands[i]);
    }
    int level = nest.depth++;
    for (; level > 0 && sort_key(nest.loops[level - 1]) > sort_key(loop); --level) {
      nest.loops[level] = nest.loops[level - 1];
    }
    nest.loops[level] = loop;
  }
  coalesce(nest);
  return nest;
}

int64_t LoopNest::count() const {
  int64_t count = 1;
  for (int level = 0; level < depth; ++level) count *= loops[level].length;
  return count;
}

LoopIterator::LoopIterator(const LoopNest& nest, int64_t position) : nest_(&nest) {
  for (int level = 0; level < nest.depth && position > 0; ++level) {
    move(level, position % nest.loops[level].length);
    position /= nest.loops[level].length;
  }
}

}  // namespace ferrule::cpu
