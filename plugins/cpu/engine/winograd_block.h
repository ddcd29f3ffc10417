// One thread's share of a Winograd convolution.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <vector>

#include "engine/convolution.h"
#include "engine/winograd_transforms.h"
#include "funcs/base/tensor.h"
#include "funcs/blas/packed_gemm.h"
#include "funcs/loops/pairwise_reduce.h"
#include "funcs/math/arithmetic.h"
#include "funcs/math/convert.h"

namespace ferrule::cpu::engine::winograd {

inline constexpr int64_t kPanelWidth = PackedMatrix<float>::kWidth;

// Output channels are computed in blocks of this many.
inline constexpr int64_t kChannelBlock = 4 * kPanelWidth;

inline int64_t tiles_along(const WindowAxis& axis) { return ceil_div(axis.positions, 2); }

inline int64_t tile_count(const Convolution& conv) {
  return conv.batch * tiles_along(conv.window.axes[1]) * tiles_along(conv.window.axes[2]);
}

// The weights for one channel block at one point. They are stored in order of use.
inline PackedMatrix<float> weights_at(float* start, const Convolution& conv, int64_t channel_block,
                                      int point) {
  PackedMatrix<float> weights = {
      start + (channel_block * kPoints * conv.in_channels * kChannelBlock), conv.in_channels,
      std::min(kChannelBlock, conv.out_channels - (channel_block * kChannelBlock))};
  weights.start += point * weights.size();
  return weights;
}

// A run of adjacent output tiles. Their input patches are transformed once, for all channel blocks.
class TileBlock {
 public:
  TileBlock(const ConvLayer& layer, const ConvOperands<float>& operands, int64_t first,
            int64_t count)
      : conv_(layer.conv),
        x_(conv_.nhwc_input(operands.x)),
        out_(conv_.nhwc_output(operands.out)),
        epilogue_(conv_.nhwc_epilogue(operands, layer.activation)),
        first_(first),
        count_(count),
        // The extra cache line keeps a tile's points from mapping to the same cache sets.
        patch_stride_((count * x_.columns) + kPanelWidth),
        product_stride_((count * kChannelBlock) + kPanelWidth),
        workspace_((kPoints * (product_stride_ + patch_stride_)) + x_.columns + kChannelBlock),
        products_(workspace_.data()),
        patches_(products_ + (kPoints * product_stride_)),
        zeros_(patches_ + (kPoints * patch_stride_)),
        discarded_(zeros_ + x_.columns) {
    std::fill_n(zeros_, x_.columns, 0.0F);
    for (int64_t tile = 0; tile < count_; ++tile) transform_patch(tile);
  }

  void compute_channel_block(int64_t channel_block, float* packed, const FrTensor& w) const {
    for (int point = 0; point < kPoints; ++point) {
      packed_gemm<float>(
          {patches_ + (point * patch_stride_), count_, x_.columns, x_.columns},
          weights_at(packed, conv_, channel_block, point),
          {products_ + (point * product_stride_), count_, kChannelBlock, kChannelBlock});
    }
    for (int64_t tile = 0; tile < count_; ++tile)
      finish_tile(tile, channel_block * kChannelBlock, w);
  }

 private:
  // A position in the output.
  struct Position {
    int64_t item;
    int64_t y;
    int64_t x;
  };

  [[nodiscard]] const WindowAxis& height() const { return conv_.window.axes[1]; }
  [[nodiscard]] const WindowAxis& width() const { return conv_.window.axes[2]; }

  [[nodiscard]] Position corner_of(int64_t tile) const {
    const int64_t line = (first_ + tile) / tiles_along(width());
    return {line / tiles_along(height()), line % tiles_along(height()) * 2,
            (first_ + tile) % tiles_along(width()) * 2};
  }

  // The input pixel under tap (row, column) of the window at `position`, or zeros in the padding.
  [[nodiscard]] const float* input_pixel(const Position& position, int row, int column) const {
    const int64_t y = height().pixel(position.y, row);
    const int64_t x = width().pixel(position.x, column);
    if (y < 0 || y >= height().pixels || x < 0 || x >= width().pixels) return zeros_;
    return &x_((((position.item * height().pixels) + y) * width().pixels) + x, 0);
  }

  void transform_patch(int64_t tile) const {
    const Position corner = corner_of(tile);
    std::array<const float*, kPoints> from{};
    for (int i = 0; i < kPoints; ++i) from[i] = input_pixel(corner, i / 4, i % 4);
    with_simd<float>(
        [from, to = patches_ + (tile * x_.columns), stride = patch_stride_, channels = x_.columns] {
          CPU_IVDEP
          for (int64_t c = 0; c < channels; ++c) {
            std::array<float, kPoints> patch;
            unrolled<kPoints>([&](int i) { patch[i] = from[i][c]; });
            const auto points = transform_input(patch);
            unrolled<kPoints>([&](int i) { to[(i * stride) + c] = points[i]; });
          }
        });
  }

  // Returns whether all the results are finite.
  [[nodiscard]] bool transform_products(int64_t tile, std::array<float*, 4> to,
                                        int64_t channels) const {
    return with_simd<float>(
        [=, from = products_ + (tile * kChannelBlock), stride = product_stride_] {
          int finite = 1;
          CPU_IVDEP
          for (int64_t c = 0; c < channels; ++c) {
            std::array<float, kPoints> products;
            unrolled<kPoints>([&](int i) { products[i] = from[(i * stride) + c]; });
            const auto sums = transform_output(products);
            unrolled<4>([&](int i) { to[i][c] = sums[i]; });
            const float total = (sums[0] + sums[1]) + (sums[2] + sums[3]);
            finite &= std::abs(total) <= std::numeric_limits<float>::max() ? 1 : 0;
          }
          return finite != 0;
        });
  }

  // The transforms turn an infinity into NaN, so such a pixel is recomputed as a direct
  // convolution.
  template <class W>
  void recompute(float* to, const Position& position, const W* w, int64_t channels) const {
    const int64_t length = 9 * x_.columns;
    std::vector<float> window(length);
    for (int tap = 0; tap < 9; ++tap) {
      const float* from = input_pixel(position, tap / 3, tap % 3);
      for (int64_t c = 0; c < x_.columns; ++c) window[(c * 9) + tap] = from[c];
    }
    with_simd<float>([=, x = window.data()] {
      for (int64_t c = 0; c < channels; ++c) {
        to[c] = pairwise_reduce<Add>(
            length, [=](int64_t i) { return x[i] * convert<float>(w[(c * length) + i]); });
      }
    });
  }

  void finish_tile(int64_t tile, int64_t channel, const FrTensor& w) const {
    const Position corner = corner_of(tile);
    const int64_t rows = std::min<int64_t>(2, height().positions - corner.y);
    const int64_t columns = std::min<int64_t>(2, width().positions - corner.x);
    const int64_t first =
        (((corner.item * height().positions) + corner.y) * width().positions) + corner.x;
    const Matrix<float> out = out_.column_range(channel, kChannelBlock);
    std::array<float*, 4> to{};
    for (int i = 0; i < 4; ++i) {
      const bool is_inside = i / 2 < rows && i % 2 < columns;
      to[i] = is_inside ? &out(first + (i / 2 * width().positions) + (i % 2), 0) : discarded_;
    }
    if (!transform_products(tile, to, out.columns)) {
      Union<TypeSet<float>, Halves>::dispatch(w.dtype, [&]<class W>() {
        for (int i = 0; i < 4; ++i) {
          recompute(to[i], {corner.item, corner.y + (i / 2), corner.x + (i % 2)},
                    data<W>(w) + (channel * x_.columns * 9), out.columns);
        }
      });
    }
    for (int64_t i = 0; i < rows; ++i) {
      const int64_t row = first + (i * width().positions);
      epilogue_.apply(out.row_range(row, columns), row, channel);
    }
  }

  const Convolution& conv_;
  Matrix<const float> x_;
  Matrix<float> out_;
  Epilogue<float> epilogue_;
  int64_t first_;
  int64_t count_;
  int64_t patch_stride_;  // From one point to the next.
  int64_t product_stride_;
  Workspace<float> workspace_;
  float* products_;
  float* patches_;
  float* zeros_;      // A pixel of padding.
  float* discarded_;  // Receives a tile's pixels that are past the image's edge.
};

}  // namespace ferrule::cpu::engine::winograd
