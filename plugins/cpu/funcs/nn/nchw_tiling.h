// Cuts an NCHW convolution's output into tiles whose input planes stay in the cache. A plane is a
// copy of one phase (see nchw_axis.h) of one channel of x, with the padding and halo that the tile
// needs.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <vector>

#include "funcs/nn/convolution.h"
#include "funcs/nn/nchw_axis.h"

namespace ferrule::cpu {

// A rectangle of one phase, which is copied between a channel of an image and a plane.
struct Patch {
  int64_t phase;   // Over both axes.
  int64_t sample;  // The offset of its corner in the plane.
  int64_t pixel;   // The offset of its corner in the image.
  int64_t rows;
  int64_t columns;
};

struct NchwTile {
  std::vector<Patch> reads;
  std::vector<Patch> writes;
  Range rows;  // In output pixels.
  Range columns;
};

class NchwTiling {
 public:
  explicit NchwTiling(const Convolution& conv) : NchwTiling(conv, axes_of(conv.window)) {}

  NchwAxis height;
  NchwAxis width;

  [[nodiscard]] int64_t count() const { return across() * ceil_div(height.samples(), rows_); }
  [[nodiscard]] int64_t samples() const { return rows_ * columns_; }
  [[nodiscard]] int64_t pitch() const { return columns_ + width.halo; }
  [[nodiscard]] int64_t plane_size() const { return (rows_ + height.halo) * pitch(); }
  // The distance in a plane from a tile's first sample to its last, counting the halo between rows.
  [[nodiscard]] int64_t span() const { return (rows_ * pitch()) - width.halo; }

  [[nodiscard]] int64_t x_phases() const { return x_phase(std::ssize(height.x_starts), 0); }
  [[nodiscard]] int64_t x_phase(int64_t down, int64_t across) const {
    return (down * std::ssize(width.x_starts)) + across;
  }
  [[nodiscard]] int64_t out_phases() const { return out_phase(height.out_step, 0); }
  [[nodiscard]] int64_t out_phase(int64_t down, int64_t across) const {
    return (down * width.out_step) + across;
  }

  [[nodiscard]] NchwTile tile(int64_t number) const {
    const int64_t row = number / across() * rows_;
    const int64_t column = number % across() * columns_;
    const Range rows = {row, std::min(row + rows_, height.samples())};
    const Range columns = {column, std::min(column + columns_, width.samples())};
    return {reads(rows, columns), writes(rows, columns), height.out_pixels(rows),
            width.out_pixels(columns)};
  }

 private:
  NchwTiling(const Convolution& conv, const std::array<WindowAxis, 2>& axes)
      : height(axes[0], conv.transposed), width(axes[1], conv.transposed) {
    constexpr int64_t kElements = 49152;
    const int64_t area =
        std::clamp<int64_t>(kElements / (conv.in_channels * x_phases()), 192, 4096);
    columns_ = even_chunk_size(width.samples(), area / std::min<int64_t>(height.halo + 1, 4));
    rows_ = even_chunk_size(height.samples(), area / columns_);
  }

  // A pointwise convolution treats the image as one row.
  static std::array<WindowAxis, 2> axes_of(const Window& window) {
    if (!window.is_pointwise()) return {window.axes[1], window.axes[2]};
    return {WindowAxis{}, {.pixels = window.pixels(), .positions = window.pixels()}};
  }

  [[nodiscard]] int64_t across() const { return ceil_div(width.samples(), columns_); }

  [[nodiscard]] std::vector<Patch> reads(Range rows, Range columns) const {
    std::vector<Patch> patches;
    for (int64_t i = 0; i < std::ssize(height.x_starts); ++i) {
      for (int64_t j = 0; j < std::ssize(width.x_starts); ++j) {
        const auto [top, bottom] = height.x_samples(i, rows);
        const auto [left, right] = width.x_samples(j, columns);
        if (top >= bottom || left >= right) continue;
        patches.push_back({x_phase(i, j), ((top - rows.begin) * pitch()) + left - columns.begin,
                           (height.x_pixel(i, top) * width.x_length) + width.x_pixel(j, left),
                           bottom - top, right - left});
      }
    }
    return patches;
  }

  [[nodiscard]] std::vector<Patch> writes(Range rows, Range columns) const {
    std::vector<Patch> patches;
    for (int64_t i = 0; i < height.out_step; ++i) {
      for (int64_t j = 0; j < width.out_step; ++j) {
        const auto [top, bottom] = height.out_samples(i, rows);
        const auto [left, right] = width.out_samples(j, columns);
        if (top >= bottom || left >= right) continue;
        patches.push_back({out_phase(i, j), 0,
                           (height.out_pixel(i, top) * width.out_length) + width.out_pixel(j, left),
                           bottom - top, right - left});
      }
    }
    return patches;
  }

  int64_t rows_;
  int64_t columns_;
};

}  // namespace ferrule::cpu
