// The transforms of Winograd's F(2x2, 3x3), which gets a 2x2 tile of the output from a 4x4 patch of
// the input with 16 multiplications in position of 36. They only add and halve, so they are about
// as accurate as the unpacked sum, and no output depends on a pixel outside its own window.
#pragma once

#include <array>
#include <cstddef>

#include "funcs/base/simd_vector.h"

namespace ferrule::cpu::engine::winograd {

inline constexpr int kPoints = 16;

// Applies a 1-D transform to the columns of a square, and then to its rows.
template <size_t From, class Transform>
auto transform_2d(const std::array<float, From * From>& square, Transform transform) {
  constexpr size_t kTo = std::tuple_size_v<decltype(transform(std::array<float, From>{}))>;
  std::array<std::array<float, From>, kTo> half;
  unrolled<From>([&](int column) {
    std::array<float, From> line;
    unrolled<From>([&](int row) { line[row] = square[(row * From) + column]; });
    const auto result = transform(line);
    unrolled<kTo>([&](int row) { half[row][column] = result[row]; });
  });
  std::array<float, kTo * kTo> whole;
  unrolled<kTo>([&](int row) {
    const auto result = transform(half[row]);
    unrolled<kTo>([&](int column) { whole[(row * kTo) + column] = result[column]; });
  });
  return whole;
}

inline std::array<float, kPoints> transform_weights(const std::array<float, 9>& window) {
  return transform_2d<3>(window, [](const std::array<float, 3>& w) {
    return std::array{w[0], (w[0] + w[2] + w[1]) / 2, (w[0] + w[2] - w[1]) / 2, w[2]};
  });
}

inline std::array<float, kPoints> transform_input(const std::array<float, kPoints>& patch) {
  return transform_2d<4>(patch, [](const std::array<float, 4>& x) {
    return std::array{x[0] - x[2], x[1] + x[2], x[2] - x[1], x[1] - x[3]};
  });
}

inline std::array<float, 4> transform_output(const std::array<float, kPoints>& products) {
  return transform_2d<4>(products, [](const std::array<float, 4>& m) {
    return std::array{m[0] + (m[1] + m[2]), (m[1] - m[2]) - m[3]};
  });
}

}  // namespace ferrule::cpu::engine::winograd
