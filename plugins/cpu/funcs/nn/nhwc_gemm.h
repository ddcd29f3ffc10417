// An NHWC convolution as packed GEMMs, one block of output pixels at a time.
//
// With enough input channels it is an implicit GEMM: each tap of the window gets its own, which
// reads its rows straight from the image, and a transposed convolution differs only in which pixels
// are written. With few, those GEMMs would be too shallow, so im2col gathers all taps into one.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

#include "funcs/base/memory.h"
#include "funcs/blas/packed_gemm.h"
#include "funcs/nn/convolution.h"
#include "funcs/nn/epilogue.h"
#include "funcs/nn/image_copy.h"

namespace ferrule::cpu {

// The packed weights of each group are `matrices` matrices of `depth` rows, with a column for each
// output channel. Taken together, their rows go by tap and then by input channel.
struct GemmLayout {
  bool uses_im2col;
  int64_t matrices;
  int64_t depth;
  int64_t columns;

  explicit GemmLayout(const Convolution& conv)
      : uses_im2col(needs_im2col(conv)),
        matrices(uses_im2col ? 1 : conv.window.taps()),
        depth(conv.in_channels * conv.window.taps() / matrices),
        columns(conv.out_channels) {}

  template <class T>
  [[nodiscard]] PackedMatrix<T> matrix(const T* packed, int64_t group, int64_t index) const {
    PackedMatrix<T> result = {const_cast<T*>(packed), depth, columns};
    result.start += ((group * matrices) + index) * result.size();
    return result;
  }

 private:
  static bool needs_im2col(const Convolution& conv) {
    constexpr int64_t kEnoughChannels = 24;
    constexpr int64_t kMaxDepth = 2048;  // Bounds each thread's workspace.
    return !conv.transposed && conv.window.taps() > 1 && conv.in_channels < kEnoughChannels &&
           conv.in_channels * conv.window.taps() <= kMaxDepth;
  }
};

template <class T>
void pack_gemm_weights(T* packed, const Convolution& conv, const T* w) {
  constexpr int64_t kWidth = PackedMatrix<T>::kWidth;
  const GemmLayout layout(conv);
  const int64_t taps = conv.window.taps();
  const int64_t inputs = conv.in_channels;
  const int64_t outputs = conv.out_channels;
  const int64_t tap_stride =
      layout.uses_im2col ? inputs * kWidth : layout.matrix(packed, 0, 0).size();
  const auto pack_panels = [&](int64_t group, int64_t panel, int64_t end) {
    // A panel whose rows go by input channel and then by tap, as in w, so filling it vectorizes.
    const Workspace<T> staging(inputs * taps * kWidth);
    for (; panel < end; ++panel) {
      const int64_t first = panel * kWidth;
      const int64_t count = std::min(kWidth, outputs - first);
      const int64_t slices = conv.transposed ? inputs : 1;
      const int64_t rows = inputs * taps / slices;
      for (int64_t slice = 0; slice < slices; ++slice) {
        const T* from = w + (((((group * slices) + slice) * outputs) + first) * rows);
        PackedMatrix<T>{staging.data() + (slice * rows * kWidth), rows, count}.pack(
            {from, rows, count, 1, rows});
      }
      T* to = layout.matrix(packed, group, 0).panel_range(panel, 1).start;
      for (int64_t tap = 0; tap < taps; ++tap) {
        copy_pixels<T>({to + (tap * tap_stride), inputs, kWidth, kWidth},
                       {staging.data() + (tap * kWidth), inputs, kWidth, taps * kWidth});
      }
    }
  };
  parallel_for_2d(conv.groups, ceil_div(outputs, kWidth), inputs * taps * kWidth, pack_panels);
}

template <class T>
class NhwcGemm {
 public:
  NhwcGemm(const Convolution& conv, const ConvOperands<T>& operands, int64_t activation)
      : conv_(conv),
        layout_(conv),
        w_(operands.w),
        x_(conv.nhwc_input(operands.x)),
        out_(conv.nhwc_output(operands.out)),
        epilogue_(conv.nhwc_epilogue(operands, activation)) {
    axes_[0] = {.pixels = conv.batch, .positions = conv.batch};
    std::ranges::copy(conv.window.axes, axes_.begin() + 1);
    // In a transposed convolution, a tap reaches only one pixel in each stride.
    int64_t room = kMaxBlockRows;
    for (int axis = kAxes - 1; axis >= 0; --axis) {
      const int64_t step = conv.transposed ? std::min(axes_[axis].stride, out_length(axis)) : 1;
      const int64_t reached = even_chunk_size(ceil_div(out_length(axis), step), room);
      block_shape_[axis] = reached * step;
      room /= reached;
      rows_ *= reached;
      blocks_ *= ceil_div(out_length(axis), block_shape_[axis]);
    }
  }

  void run() const {
    const auto compute_part = [&](int64_t index, int64_t panel, int64_t panels) {
      compute(block_at(index % blocks_), index / blocks_, panel, panels);
    };
    parallel_for_gemm_blocks<T>(conv_.groups * blocks_, rows_, layout_.matrices * layout_.depth,
                                ceil_div(conv_.out_channels, PackedMatrix<T>::kWidth),
                                compute_part);
  }

 private:
  // The batch, depth, height and width.
  static constexpr int kAxes = 4;

  // The part of the output that one thread computes at a time.
  using Block = std::array<Range, kAxes>;

  // Calls `body(n, z, y)` for each line of a block.
  template <class Body>
  static void for_each_line(const Block& block, const Body& body) {
    for (int64_t n = block[0].begin; n < block[0].end; ++n) {
      for (int64_t z = block[1].begin; z < block[1].end; ++z) {
        for (int64_t y = block[2].begin; y < block[2].end; ++y) body(n, z, y);
      }
    }
  }

  [[nodiscard]] int64_t out_length(int axis) const {
    return conv_.transposed ? axes_[axis].pixels : axes_[axis].positions;
  }

  [[nodiscard]] Block block_at(int64_t index) const {
    Block block{};
    for (int axis = kAxes - 1; axis >= 0; --axis) {
      const int64_t count = ceil_div(out_length(axis), block_shape_[axis]);
      const int64_t begin = index % count * block_shape_[axis];
      block[axis] = {begin, std::min(begin + block_shape_[axis], out_length(axis))};
      index /= count;
    }
    return block;
  }

  // Calls `body(first_row, rows)` for the rows of the output that make up each line of a block.
  template <class Body>
  void for_each_output_line(const Block& block, const Body& body) const {
    for_each_line(block, [&](int64_t n, int64_t z, int64_t y) {
      const int64_t line = (((n * out_length(1)) + z) * out_length(2)) + y;
      body((line * out_length(3)) + block[3].begin, block[3].end - block[3].begin);
    });
  }

  void compute(const Block& block, int64_t group, int64_t panel, int64_t panels) const {
    const auto weights = [&](int64_t index) {
      return layout_.matrix(w_, group, index).panel_range(panel, panels);
    };
    const int64_t channel = (group * conv_.out_channels) + (panel * PackedMatrix<T>::kWidth);
    const Matrix<const T> x = x_.column_range(group * conv_.in_channels, conv_.in_channels);
    const Matrix<T> out = out_.column_range(channel, weights(0).columns);
    if (layout_.uses_im2col) {
      multiply_im2col(block, x, weights(0), out);
    } else {
      for_each_output_line(block, [&](int64_t row, int64_t rows) {
        static constexpr std::array<T, PackedMatrix<T>::kWidth * kMaxBlockPanels> kZeros{};
        copy_pixels<T>(out.row_range(row, rows), {kZeros.data(), rows, out.columns, 0});
      });
      for (int64_t tap = 0; tap < layout_.matrices; ++tap)
        add_tap(block, tap, x, weights(tap), out);
    }
    for_each_output_line(block, [&](int64_t row, int64_t rows) {
      epilogue_.apply(out.row_range(row, rows), row, channel);
    });
  }

  // Adds one tap's GEMM to the pixels of the block that it reaches.
  void add_tap(const Block& block, int64_t tap, const Matrix<const T>& x,
               const PackedMatrix<T>& weights, const Matrix<T>& out) const {
    const bool transposed = conv_.transposed;
    std::array<int64_t, kAxes> taps{};
    Block positions{};
    for (int axis = kAxes - 1; axis >= 0; --axis) {
      const WindowAxis& along = axes_[axis];
      taps[axis] = tap % along.taps;
      tap /= along.taps;
      positions[axis] = transposed
                            ? along.positions_seeing(block[axis], taps[axis], {0, along.positions})
                            : along.positions_seeing({0, along.pixels}, taps[axis], block[axis]);
    }
    const WindowAxis& depth = axes_[1];
    const WindowAxis& height = axes_[2];
    const WindowAxis width = axes_[3];
    std::array<const T*, kMaxBlockRows> from;
    std::array<T*, kMaxBlockRows> to;
    size_t count = 0;
    for_each_line(positions, [&](int64_t n, int64_t z, int64_t y) {
      const int64_t grid_line = (((n * depth.positions) + z) * height.positions) + y;
      const int64_t image_line = (((n * depth.pixels) + depth.pixel(z, taps[1])) * height.pixels) +
                                 height.pixel(y, taps[2]);
      for (int64_t i = positions[3].begin; i < positions[3].end; ++i) {
        const int64_t position = (grid_line * width.positions) + i;
        const int64_t pixel = (image_line * width.pixels) + width.pixel(i, taps[3]);
        from[count] = &x(transposed ? position : pixel, 0);
        to[count++] = &out(transposed ? pixel : position, 0);
      }
    });
    if (count > 0) packed_gemm<T>({from.data(), count}, weights, to.data(), /*accumulate=*/true);
  }

  void multiply_im2col(const Block& block, const Matrix<const T>& x, const PackedMatrix<T>& weights,
                       const Matrix<T>& out) const {
    const Workspace<T> workspace(rows_ * layout_.depth);
    const Matrix<T> patches = {workspace.data(), rows_, layout_.depth, layout_.depth};
    const int64_t length = block[3].end - block[3].begin;
    int64_t filled = 0;
    for_each_line(block, [&](int64_t n, int64_t z, int64_t y) {
      im2col_line(patches.row_range(filled, length), x, n, z, y, block[3]);
      filled += length;
    });
    std::array<const T*, kMaxBlockRows> from;
    std::array<T*, kMaxBlockRows> to;
    size_t count = 0;
    for_each_output_line(block, [&](int64_t row, int64_t rows) {
      for (int64_t i = 0; i < rows; ++i, ++count) {
        from[count] = &patches(count, 0);
        to[count] = &out(row + i, 0);
      }
    });
    packed_gemm<T>({from.data(), count}, weights, to.data(), /*accumulate=*/false);
  }

  // Fills a row of `patches` for each of these positions of one output line.
  void im2col_line(const Matrix<T>& patches, const Matrix<const T>& x, int64_t n, int64_t z,
                   int64_t y, Range positions) const {
    const WindowAxis& depth = axes_[1];
    const WindowAxis& height = axes_[2];
    const WindowAxis& width = axes_[3];
    const int64_t channels = x.columns;
    const Range z_taps = depth.taps_inside(z);
    const Range y_taps = height.taps_inside(y);
    const auto seeing = [&](int64_t tap, Range among) {
      return width.positions_seeing({0, width.pixels}, tap, among);
    };

    // At the interior positions, no tap along the width falls in the padding.
    Range interior = seeing(width.taps - 1, seeing(0, positions));
    if (interior.begin >= interior.end) interior = {positions.end, positions.end};
    const std::array edges = {Range{positions.begin, interior.begin},
                              Range{interior.end, positions.end}};
    const auto clear = [&](Range range) {
      std::fill(&patches(range.begin - positions.begin, 0),
                &patches(range.end - positions.begin, 0), T{});
    };
    if (z_taps.end - z_taps.begin < depth.taps || y_taps.end - y_taps.begin < height.taps) {
      clear(positions);
    } else {
      std::ranges::for_each(edges, clear);
    }

    // Taps whose pixels are adjacent in memory are copied as one.
    const int64_t run = width.dilation == 1 && conv_.groups == 1 ? width.taps : 1;
    for (int64_t i = z_taps.begin; i < z_taps.end; ++i) {
      for (int64_t j = y_taps.begin; j < y_taps.end; ++j) {
        const int64_t line =
            (((n * depth.pixels) + depth.pixel(z, i)) * height.pixels) + height.pixel(y, j);
        const auto copy = [&](Range range, int64_t tap, int64_t taps) {
          const int64_t rows = range.end - range.begin;
          if (rows <= 0) return;
          const int64_t column = ((((i * height.taps) + j) * width.taps) + tap) * channels;
          const int64_t pixel = (line * width.pixels) + width.pixel(range.begin, tap);
          const int64_t step = rows > 1 ? width.stride * x.row_stride : 0;
          copy_pixels<T>({&patches(range.begin - positions.begin, column), rows, taps * channels,
                          patches.row_stride},
                         {&x(pixel, 0), rows, taps * channels, step});
        };
        for (int64_t tap = 0; tap < width.taps; tap += run) copy(interior, tap, run);
        for (const Range& edge : edges) {
          for (int64_t position = edge.begin; position < edge.end; ++position) {
            const auto [first, end] = width.taps_inside(position);
            const int64_t taps = std::min(run, end - first);
            for (int64_t tap = first; tap < end; tap += taps)
              copy({position, position + 1}, tap, taps);
          }
        }
      }
    }
  }

  const Convolution& conv_;
  GemmLayout layout_;
  const T* w_;
  Matrix<const T> x_;
  Matrix<T> out_;
  Epilogue<T> epilogue_;
  std::array<WindowAxis, kAxes> axes_;
  std::array<int64_t, kAxes> block_shape_{};
  int64_t rows_ = 1;  // The most pixels of a block that one tap reaches.
  int64_t blocks_ = 1;
};

}  // namespace ferrule::cpu
