#include "funcs/nn/window.h"

#include <algorithm>

#include "funcs/base/parallel.h"

namespace ferrule::cpu {
namespace {

// The part of `range` in which start + i * step is from 0 to limit - 1.
Range inside(Range range, int64_t start, int64_t step, int64_t limit) {
  return {std::max(range.begin, ceil_div(-start, step)),
          std::min(range.end, ceil_div(limit - start, step))};
}

}  // namespace

Range WindowAxis::taps_inside(int64_t position) const {
  return inside({0, taps}, pixel(position, 0), dilation, pixels);
}

Range WindowAxis::positions_seeing(Range seen, int64_t tap, Range wanted) const {
  return inside(wanted, pixel(0, tap) - seen.begin, stride, seen.end - seen.begin);
}

bool Window::is_pointwise() const {
  return std::ranges::all_of(axes, [](const WindowAxis& axis) {
    return axis.taps == 1 && axis.stride == 1 && axis.pad_before == 0 &&
           axis.pixels == axis.positions;
  });
}

std::vector<WindowRun> window_runs(const Window& window, int64_t begin, int64_t end) {
  const auto& [depth, height, width] = window.axes;
  std::vector<WindowRun> runs;
  for (int64_t row = begin / width.positions; row * width.positions < end; ++row) {
    const int64_t z = row / height.positions;
    const int64_t y = row % height.positions;
    const int64_t first = (row * width.positions) - begin;
    const Range wanted = {std::max<int64_t>(0, -first),
                          std::min(width.positions, end - begin - first)};
    const Range z_taps = depth.taps_inside(z);
    const Range y_taps = height.taps_inside(y);
    const Range x_taps = {width.taps_inside(wanted.end - 1).begin,
                          width.taps_inside(wanted.begin).end};
    for (int64_t k = x_taps.begin; k < x_taps.end; ++k) {
      const Range xs = inside(wanted, width.pixel(0, k), width.stride, width.pixels);
      if (xs.begin >= xs.end) continue;
      for (int64_t i = z_taps.begin; i < z_taps.end; ++i) {
        for (int64_t j = y_taps.begin; j < y_taps.end; ++j) {
          const int64_t pixel_row = (depth.pixel(z, i) * height.pixels) + height.pixel(y, j);
          runs.push_back({.tap = (((i * height.taps) + j) * width.taps) + k,
                          .position = first + xs.begin,
                          .pixel = (pixel_row * width.pixels) + width.pixel(xs.begin, k),
                          .length = xs.end - xs.begin});
        }
      }
    }
  }
  return runs;
}

}  // namespace ferrule::cpu
