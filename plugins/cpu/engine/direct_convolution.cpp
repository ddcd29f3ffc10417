// A convolution as one packed product for each tap, between the pixels that the tap connects.
// Nothing is unfolded or padded, and a transposed one differs only in which pixels are written.
#include <algorithm>
#include <array>
#include <string>
#include <vector>

#include "engine/convolution.h"
#include "funcs/base/dtypes.h"
#include "funcs/blas/packed_gemm.h"

namespace ferrule::cpu::engine {
namespace {

// The batch, depth, height and width.
constexpr int kAxes = 4;

// A part of the output that one thread computes at a time.
using Box = std::array<Range, kAxes>;

// Calls `body(n, z, y)` for each line of a box.
template <class Body>
void for_each_line(const Box& box, const Body& body) {
  for (int64_t n = box[0].begin; n < box[0].end; ++n) {
    for (int64_t z = box[1].begin; z < box[1].end; ++z) {
      for (int64_t y = box[2].begin; y < box[2].end; ++y) body(n, z, y);
    }
  }
}

// The weights from the input to the output channels of one group, at one tap.
template <class T>
PackedMatrix<T> tap_weights(T* start, const Convolution& conv, int64_t group, int64_t tap) {
  PackedMatrix<T> weights = {start, conv.in_channels, conv.out_channels};
  weights.start += ((group * conv.window.taps()) + tap) * weights.size();
  return weights;
}

template <class T>
void pack_taps(T* packed, const Convolution& conv, const T* w) {
  const int64_t taps = conv.window.taps();
  const int64_t area = conv.in_channels * conv.out_channels;
  parallel_for(conv.groups * taps, area, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      const T* start = w + (i / taps * area * taps) + (i % taps);
      Matrix<const T> from = {start, conv.in_channels, conv.out_channels, taps,
                              conv.in_channels * taps};
      if (conv.transposed) from = {start, from.rows, from.columns, conv.out_channels * taps, taps};
      tap_weights(packed, conv, i / taps, i % taps).pack(from);
    }
  });
}

template <class T>
class DirectLayer {
 public:
  DirectLayer(const ConvLayer& layer, View w) : layer_(layer), w_(std::move(w)) {
    const Convolution& conv = layer.conv;
    axes_[0] = {.pixels = conv.batch, .positions = conv.batch};
    std::ranges::copy(conv.window.axes, axes_.begin() + 1);
    // In a transposed convolution, a tap reaches only one pixel in each stride.
    int64_t room = kMaxBlockRows;
    for (int axis = kAxes - 1; axis >= 0; --axis) {
      const int64_t step = conv.transposed ? std::min(axes_[axis].stride, length(axis)) : 1;
      const int64_t reached = even_chunk_size(ceil_div(length(axis), step), room);
      sides_[axis] = reached * step;
      room /= reached;
      rows_ *= reached;
      boxes_ *= ceil_div(length(axis), sides_[axis]);
    }
  }

  void operator()(const Frame& frame) const {
    const Convolution& conv = layer_.conv;
    const int64_t panels = ceil_div(conv.out_channels, PackedMatrix<T>::kWidth);
    const int64_t depth = conv.in_channels * conv.window.taps();
    parallel_for_gemm_blocks<T>(conv.groups * boxes_, rows_, depth, panels,
                                [&](int64_t block, int64_t panel, int64_t count) {
                                  compute(frame, box_number(block % boxes_), block / boxes_, panel,
                                          count);
                                });
  }

 private:
  // Of the output.
  [[nodiscard]] int64_t length(int axis) const {
    return layer_.conv.transposed ? axes_[axis].pixels : axes_[axis].positions;
  }

  [[nodiscard]] Box box_number(int64_t number) const {
    Box box{};
    for (int axis = kAxes - 1; axis >= 0; --axis) {
      const int64_t count = ceil_div(length(axis), sides_[axis]);
      const int64_t begin = number % count * sides_[axis];
      box[axis] = {begin, std::min(begin + sides_[axis], length(axis))};
      number /= count;
    }
    return box;
  }

  // Calls `body(x_row, out_row)` for each pixel of the box that this tap reaches.
  template <class Body>
  void for_each_pair(const Box& box, int64_t tap, const Body& body) const {
    const bool transposed = layer_.conv.transposed;
    std::array<int64_t, kAxes> taps{};
    Box positions{};
    for (int axis = kAxes - 1; axis >= 0; --axis) {
      const WindowAxis& along = axes_[axis];
      taps[axis] = tap % along.taps;
      tap /= along.taps;
      positions[axis] = transposed
                            ? along.positions_seeing(box[axis], taps[axis], {0, along.positions})
                            : along.positions_seeing({0, along.pixels}, taps[axis], box[axis]);
    }
    const WindowAxis& depth = axes_[1];
    const WindowAxis& height = axes_[2];
    const WindowAxis& width = axes_[3];
    for_each_line(positions, [&](int64_t n, int64_t z, int64_t y) {
      const int64_t grid_line = (((n * depth.positions) + z) * height.positions) + y;
      const int64_t image_line = (((n * depth.pixels) + depth.pixel(z, taps[1])) * height.pixels) +
                                 height.pixel(y, taps[2]);
      for (int64_t x = positions[3].begin; x < positions[3].end; ++x) {
        const int64_t position = (grid_line * width.positions) + x;
        const int64_t pixel = (image_line * width.pixels) + width.pixel(x, taps[3]);
        body(transposed ? position : pixel, transposed ? pixel : position);
      }
    });
  }

  void compute(const Frame& frame, const Box& box, int64_t group, int64_t panel,
               int64_t panels) const {
    const Convolution& conv = layer_.conv;
    const auto weights = [&](int64_t tap) {
      return tap_weights(frame.data<T>(w_), conv, group, tap).panel_range(panel, panels);
    };
    const int64_t channel = (group * conv.out_channels) + (panel * PackedMatrix<T>::kWidth);
    const Matrix<const T> x =
        layer_.input<T>(frame).column_range(group * conv.in_channels, conv.in_channels);
    const Matrix<T> out = layer_.output<T>(frame).column_range(channel, weights(0).columns);
    const auto for_each_stretch = [&](const auto& body) {
      for_each_line(box, [&](int64_t n, int64_t z, int64_t y) {
        const int64_t row = (((((n * length(1)) + z) * length(2)) + y) * length(3)) + box[3].begin;
        body(out.row_range(row, box[3].end - box[3].begin), row);
      });
    };

    for_each_stretch([](const Matrix<T>& part, int64_t /*row*/) {
      for (int64_t i = 0; i < part.rows; ++i) std::fill_n(&part(i, 0), part.columns, T{});
    });
    std::array<const T*, kMaxBlockRows> from;
    std::array<T*, kMaxBlockRows> to;
    for (int64_t tap = 0; tap < conv.window.taps(); ++tap) {
      size_t count = 0;
      for_each_pair(box, tap, [&](int64_t x_row, int64_t out_row) {
        from[count] = &x(x_row, 0);
        to[count++] = &out(out_row, 0);
      });
      if (count > 0)
        packed_gemm<T>({from.data(), count}, weights(tap), to.data(), /*accumulate=*/true);
    }
    const Epilogue<T> epilogue = layer_.epilogue<T>(frame);
    for_each_stretch(
        [&](const Matrix<T>& part, int64_t row) { epilogue.apply(part, row, channel); });
  }

  ConvLayer layer_;
  View w_;
  std::array<WindowAxis, kAxes> axes_;
  std::array<int64_t, kAxes> sides_{};
  int64_t rows_ = 1;  // The most pixels of a box that one tap reaches.
  int64_t boxes_ = 1;
};

}  // namespace

bool suits_direct(const Convolution& conv, FrDType dtype) {
  constexpr int64_t kFewestInputs = 16;
  const int64_t panel = int64_t{kCacheLine} / fr_dtype_size(dtype);
  const bool fills_panels = 4 * conv.out_channels >= 3 * panel * ceil_div(conv.out_channels, panel);
  return conv.in_channels >= kFewestInputs && fills_panels;
}

void lower_direct(Builder& builder, const ConvLayer& layer, const FrTensor& w) {
  const Convolution& conv = layer.conv;
  const std::string packing =
      (conv.transposed ? "transposed taps " : "taps ") + std::to_string(conv.groups);
  Reals::dispatch(w.dtype, [&]<class T>() {
    const auto pack = [conv](std::byte* packed, const FrTensor& source) {
      with_row_major(source, [&](const std::byte* elements) {
        pack_taps(reinterpret_cast<T*>(packed), conv, reinterpret_cast<const T*>(elements));
      });
    };
    const int64_t count = conv.groups * conv.window.taps() *
                          PackedMatrix<T>{nullptr, conv.in_channels, conv.out_channels}.size();
    builder.add(DirectLayer<T>(layer, builder.read_packed(w, packing, count * sizeof(T), pack)));
  });
}

}  // namespace ferrule::cpu::engine
