// Cache blocking: splits a loop nest into 2-D tiles.
#pragma once

#include <algorithm>
#include <cstdint>

#include "funcs/base/parallel.h"
#include "funcs/loops/loop_nest.h"

namespace ferrule::cpu {

struct Tile {
  Offsets offsets;
  int64_t rows;
  int64_t columns;
};

// Columns follow the innermost loop. A tile is part of a long row, or several short rows, or, where
// an operand is transposed, close to a square.
class Tiling {
 public:
  // No tile has more than `capacity` elements.
  Tiling(const LoopNest& nest, int64_t capacity);

  [[nodiscard]] int64_t count() const { return tiles_.count(); }
  [[nodiscard]] int64_t tile_size() const { return tile_rows_ * tile_columns_; }
  [[nodiscard]] int64_t tile_columns() const { return tile_columns_; }
  [[nodiscard]] const Offsets& row_stride() const { return rows_.stride; }
  [[nodiscard]] const Offsets& column_stride() const { return columns_.stride; }

  // Calls `body(tile)` for the tiles numbered [begin, end).
  template <class Body>
  void for_each(int64_t begin, int64_t end, const Body& body) const {
    for (LoopIterator cursor(tiles_, begin); begin < end; ++begin, cursor.advance()) {
      body(Tile{
          .offsets = cursor.offsets(),
          .rows = std::min(tile_rows_, rows_.length - (cursor.index(1) * tile_rows_)),
          .columns = std::min(tile_columns_, columns_.length - (cursor.index(0) * tile_columns_)),
      });
    }
  }

 private:
  LoopNest tiles_;
  Loop rows_;
  Loop columns_;
  int64_t tile_rows_ = 1;
  int64_t tile_columns_ = 1;
};

}  // namespace ferrule::cpu
