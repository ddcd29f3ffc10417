// The sliding-window geometry of convolution and pooling.
//
// A pixel is an element of the image, a position is one placement of the window (an output element
// of a convolution or pool), and a tap is an element of the window.
#pragma once

#include <ferrule/extension.h>

#include <array>
#include <compare>
#include <cstdint>
#include <type_traits>
#include <vector>

#include "funcs/base/simd.h"

namespace ferrule::cpu {

struct Range {
  int64_t begin;
  int64_t end;  // Not above `begin` if the range is empty.
};

// At position p, tap k reads pixel p * stride + k * dilation - pad_before.
struct WindowAxis {
  int64_t pixels = 1;
  int64_t positions = 1;
  int64_t taps = 1;  // The kernel size.
  int64_t stride = 1;
  int64_t dilation = 1;
  int64_t pad_before = 0;
  int64_t pad_after = 0;

  [[nodiscard]] int64_t pixel(int64_t position, int64_t tap) const {
    return (position * stride) + (tap * dilation) - pad_before;
  }
  [[nodiscard]] Range taps_inside(int64_t position) const;
  // The positions in `wanted` at which a tap reads one of the pixels in `seen`.
  [[nodiscard]] Range positions_seeing(Range seen, int64_t tap, Range wanted) const;
  auto operator<=>(const WindowAxis&) const = default;
};

// Depth, height and width. With fewer spatial axes, the first ones have length 1.
struct Window {
  std::array<WindowAxis, 3> axes;

  // `image` and `grid` are (N, C, spatial...), and give the pixels and the positions.
  template <class Attrs>
  Window(const FrTensor& image, const FrTensor& grid, const int64_t* taps, const Attrs& attrs) {
    const int count = image.rank - 2;
    for (int i = 0; i < count; ++i) {
      axes[3 - count + i] = {image.shape[2 + i], grid.shape[2 + i], taps[i],
                             attrs.stride[i],    attrs.dilation[i], attrs.pad_before[i],
                             attrs.pad_after[i]};
    }
  }

  [[nodiscard]] int64_t pixels() const { return product(&WindowAxis::pixels); }
  [[nodiscard]] int64_t positions() const { return product(&WindowAxis::positions); }
  [[nodiscard]] int64_t taps() const { return product(&WindowAxis::taps); }
  // Whether the kernel is 1x1, with stride 1 and no padding.
  [[nodiscard]] bool is_pointwise() const;
  auto operator<=>(const Window&) const = default;

 private:
  [[nodiscard]] int64_t product(int64_t WindowAxis::* field) const {
    return axes[0].*field * axes[1].*field * axes[2].*field;
  }
};

// One tap at `length` adjacent positions, none of which reads padding. The pixels are
// axes[2].stride apart. `tap`, `position` and `pixel` are flat row-major indices.
struct WindowRun {
  int64_t tap;
  int64_t position;  // Counted from the start of the range that was asked for.
  int64_t pixel;
  int64_t length;
};

// Every run for positions [begin, end). They are the same for each channel.
std::vector<WindowRun> window_runs(const Window& window, int64_t begin, int64_t end);

// Calls `body(i, i * stride)` for each i below `length`. The common strides are made constants,
// which lets the loop vectorise.
template <class Body>
void for_each_step(int64_t length, int64_t stride, Body body) {
  const auto loop = [&](auto step) {
    CPU_IVDEP
    for (int64_t i = 0; i < length; ++i) body(i, i * step);
  };
  if (stride == 1) {
    loop(std::integral_constant<int64_t, 1>{});
  } else if (stride == 2) {
    loop(std::integral_constant<int64_t, 2>{});
  } else {
    loop(stride);
  }
}

}  // namespace ferrule::cpu
