#include "funcs/loops/tiling.h"

#include <cstdlib>

namespace ferrule::cpu {
namespace {

constexpr int64_t kLongRow = 256;
constexpr int64_t kTransposedColumns = 64;

// The outer loop along which some operand has a smaller stride than along the innermost one, or 0.
int transposed_level(const LoopNest& nest) {
  for (int i = 0; i < kMaxOperands; ++i) {
    int fastest = 0;
    for (int level = 1; level < nest.depth; ++level) {
      const int64_t stride = std::abs(nest.loops[level].stride[i]);
      if (stride != 0 && stride < std::abs(nest.loops[fastest].stride[i])) fastest = level;
    }
    if (fastest != 0) return fastest;
  }
  return 0;
}

Loop in_steps_of(Loop loop, int64_t step) {
  loop.length = ceil_div(loop.length, step);
  for (int64_t& stride : loop.stride) stride *= step;
  return loop;
}

}  // namespace

Tiling::Tiling(const LoopNest& nest, int64_t capacity) : tiles_(nest), columns_(nest.loops[0]) {
  const int transposed = transposed_level(nest);
  if (transposed != 0) std::swap(tiles_.loops[1], tiles_.loops[transposed]);
  rows_ = tiles_.loops[1];

  if (transposed != 0) {
    tile_rows_ = capacity / std::min(columns_.length, kTransposedColumns);
  } else if (columns_.length < kLongRow) {
    tile_rows_ = capacity / columns_.length;
  }
  tile_rows_ = std::clamp<int64_t>(tile_rows_, 1, rows_.length);
  tile_columns_ = std::min(columns_.length, capacity / tile_rows_);

  tiles_.loops[0] = in_steps_of(columns_, tile_columns_);
  tiles_.loops[1] = in_steps_of(rows_, tile_rows_);
}

}  // namespace ferrule::cpu
