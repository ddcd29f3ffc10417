// How a product is cut into panels, and shared among threads.
#pragma once

#include <algorithm>
#include <cstdint>

#include "funcs/base/parallel.h"

namespace ferrule::cpu::quantized {

constexpr int64_t round_up(int64_t count, int64_t step) { return ceil_div(count, step) * step; }

// Threads take whole panels if those divide evenly enough. Otherwise they take parts of the rows,
// and each packs every panel.
struct PanelGrid {
  // Packing a panel costs as much as multiplying `packing_cost` rows by it.
  PanelGrid(int64_t matrices, int64_t rows, int64_t columns, int64_t panel_width,
            int64_t packing_cost)
      : width(panel_width), panels(ceil_div(columns, width)), part_rows(rows) {
    const int64_t threads = available_threads();
    const int64_t share = ceil_div(matrices * panels, threads);
    const int64_t longest_by_panels =
        ((share / panels * columns) + (share % panels * width)) * (rows + packing_cost);
    const int64_t longest_by_rows = matrices * columns * (ceil_div(rows, threads) + packing_cost);
    if (longest_by_rows < longest_by_panels) part_rows = ceil_div(rows, threads);
    parts = ceil_div(rows, part_rows);
    count = parts * matrices * panels;
  }

  struct Task {
    int64_t matrix;
    int64_t row;
    int64_t column;
  };

  [[nodiscard]] Task operator[](int64_t task) const {
    const int64_t in_part = count / parts;
    return {task % in_part / panels, task / in_part * part_rows, task % panels * width};
  }

  int64_t width;
  int64_t panels;
  int64_t part_rows;
  int64_t parts;
  int64_t count;
};

}  // namespace ferrule::cpu::quantized
