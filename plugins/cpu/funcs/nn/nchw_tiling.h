// How a convolution on row-major images is cut into boxes, whose planes stay in the cache. A plane
// is a copy of one phase of one channel of x, with the padding and halo that the box needs.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <vector>

#include "funcs/nn/convolution.h"
#include "funcs/nn/nchw_axis.h"

namespace ferrule::cpu {

// The places of one phase that are copied between a channel of an image and a plane.
struct Patch {
  int64_t phase;  // Over both axes.
  int64_t place;  // Of its corner, in the plane.
  int64_t pixel;  // Of its corner, in the image.
  int64_t rows;
  int64_t columns;
};

struct NchwTile {
  std::vector<Patch> reads;
  std::vector<Patch> writes;
  Range rows;  // Of pixels of the output.
  Range columns;
};

class NchwTiling {
 public:
  explicit NchwTiling(const Convolution& conv) : NchwTiling(conv, axes_of(conv.window)) {}

  NchwAxis height;
  NchwAxis width;

  [[nodiscard]] int64_t count() const { return across() * ceil_div(height.places(), rows_); }
  [[nodiscard]] int64_t places() const { return rows_ * columns_; }
  [[nodiscard]] int64_t pitch() const { return columns_ + width.halo; }
  [[nodiscard]] int64_t plane_size() const { return (rows_ + height.halo) * pitch(); }
  // The places from the first of a box to its last, with those between its rows.
  [[nodiscard]] int64_t span() const { return (rows_ * pitch()) - width.halo; }

  [[nodiscard]] int64_t x_phases() const { return x_phase(std::ssize(height.x_starts), 0); }
  [[nodiscard]] int64_t x_phase(int64_t down, int64_t across) const {
    return (down * std::ssize(width.x_starts)) + across;
  }
  [[nodiscard]] int64_t out_phases() const { return out_phase(height.out_step, 0); }
  [[nodiscard]] int64_t out_phase(int64_t down, int64_t across) const {
    return (down * width.out_step) + across;
  }

  [[nodiscard]] NchwTile box(int64_t number) const {
    const int64_t row = number / across() * rows_;
    const int64_t column = number % across() * columns_;
    const Range rows = {row, std::min(row + rows_, height.places())};
    const Range columns = {column, std::min(column + columns_, width.places())};
    return {reads(rows, columns), writes(rows, columns), height.out_pixels(rows),
            width.out_pixels(columns)};
  }

 private:
  NchwTiling(const Convolution& conv, const std::array<WindowAxis, 2>& axes)
      : height(axes[0], conv.transposed), width(axes[1], conv.transposed) {
    constexpr int64_t kElements = 49152;
    const int64_t area =
        std::clamp<int64_t>(kElements / (conv.in_channels * x_phases()), 192, 4096);
    columns_ = even_chunk_size(width.places(), area / std::min<int64_t>(height.halo + 1, 4));
    rows_ = even_chunk_size(height.places(), area / columns_);
  }

  // If each pixel goes only to the same one, the image counts as one row.
  static std::array<WindowAxis, 2> axes_of(const Window& window) {
    if (!window.is_pointwise()) return {window.axes[1], window.axes[2]};
    return {WindowAxis{}, {.pixels = window.pixels(), .positions = window.pixels()}};
  }

  [[nodiscard]] int64_t across() const { return ceil_div(width.places(), columns_); }

  [[nodiscard]] std::vector<Patch> reads(Range rows, Range columns) const {
    std::vector<Patch> patches;
    for (int64_t i = 0; i < std::ssize(height.x_starts); ++i) {
      for (int64_t j = 0; j < std::ssize(width.x_starts); ++j) {
        const auto [top, bottom] = height.x_places(i, rows);
        const auto [left, right] = width.x_places(j, columns);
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
        const auto [top, bottom] = height.out_places(i, rows);
        const auto [left, right] = width.out_places(j, columns);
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
