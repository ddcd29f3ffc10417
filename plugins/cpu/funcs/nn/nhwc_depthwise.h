// An NHWC depthwise convolution, vectorized along the channels, of which it needs at least a cache
// line's worth. The weights have a row for each tap and a column for each channel.
#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <vector>

#include "funcs/base/simd_vector.h"
#include "funcs/nn/convolution.h"
#include "funcs/nn/epilogue.h"

namespace ferrule::cpu {

// A run of evenly spaced output pixels that all use the same taps.
template <class T>
struct DepthwiseRun {
  struct Tap {
    const T* x;  // What the first pixel of the run sees.
    const T* w;
  };

  std::span<const Tap> taps;
  const T* bias;  // May be null.
  T* out;
  int64_t pixels;
  int64_t channels;
  int64_t x_stride;
  int64_t out_stride;

  void compute() const {
    with_vector_width([&]<int Bytes>() {
      const DepthwiseRun run = *this;  // So that stores cannot alias its fields.
      int64_t pixel = 0;
      for (; pixel + 4 <= run.pixels; pixel += 4) run.compute_pixels<Bytes, 4, 2>(pixel);
      for (; pixel < run.pixels; ++pixel) run.compute_pixels<Bytes, 1, 4>(pixel);
    });
  }

 private:
  template <int Bytes, int Pixels, int Vectors>
  void compute_pixels(int64_t pixel) const {
    constexpr int64_t kLanes = sizeof(Vector<T, Bytes>) / sizeof(T);
    int64_t channel = 0;
    for (; channel + (Vectors * kLanes) <= channels; channel += Vectors * kLanes)
      compute_tile<Bytes, Pixels, Vectors>(pixel, channel);
    // The last vector may overlap the one before.
    for (; channel < channels; channel += kLanes)
      compute_tile<Bytes, Pixels, 1>(pixel, std::min(channel, channels - kLanes));
  }

  template <int Bytes, int Pixels, int Vectors>
  void compute_tile(int64_t pixel, int64_t channel) const {
    using Lanes = Vector<T, Bytes>;
    Lanes sums[Pixels][Vectors];
    unrolled<Vectors>([&](int j) {
      const Lanes start =
          bias != nullptr ? reinterpret_cast<const Lanes*>(bias + channel)[j] : Lanes{};
      unrolled<Pixels>([&](int i) { sums[i][j] = start; });
    });
    for (const Tap& tap : taps) {
      const auto* w = reinterpret_cast<const Lanes*>(tap.w + channel);
      const T* first = tap.x + (pixel * x_stride) + channel;
      unrolled<Pixels>([&](int i) {
        const auto* x = reinterpret_cast<const Lanes*>(first + (i * x_stride));
        unrolled<Vectors>([&](int j) { sums[i][j] += w[j] * x[j]; });
      });
    }
    unrolled<Pixels>([&](int i) {
      auto* to = reinterpret_cast<Lanes*>(out + ((pixel + i) * out_stride) + channel);
      unrolled<Vectors>([&](int j) { to[j] = sums[i][j]; });
    });
  }
};

template <class T>
class NhwcDepthwise {
 public:
  NhwcDepthwise(const Convolution& conv, const ConvOperands<T>& operands, int64_t activation)
      : conv_(conv), operands_(operands), activation_(activation) {}

  void run() const {
    const int64_t width = out_length(2);
    const int64_t work = conv_.groups * ceil_div(conv_.window.taps(), 4);
    // The epilogue follows each chunk, while that is still in the cache.
    const int64_t chunk = even_chunk_size(width, std::max<int64_t>(16, 8192 / conv_.groups));
    const int64_t chunks = ceil_div(width, chunk);
    const int64_t lines = conv_.batch * out_length(0) * out_length(1);
    parallel_for(lines * chunks, chunk * work, [&](int64_t begin, int64_t end) {
      std::vector<Tap> window_rows;
      std::vector<Tap> taps;
      for (int64_t i = begin; i < end; ++i) {
        const int64_t line = i / chunks;
        const Range columns = {i % chunks * chunk, std::min((i % chunks * chunk) + chunk, width)};
        find_window_rows(window_rows, line);
        compute(taps, window_rows, line, columns);
        apply_epilogue((line * width) + columns.begin, columns.end - columns.begin);
      }
    });
  }

 private:
  using Tap = DepthwiseRun<T>::Tap;

  [[nodiscard]] int64_t x_length(int axis) const {
    const WindowAxis& along = conv_.window.axes[axis];
    return conv_.transposed ? along.positions : along.pixels;
  }

  [[nodiscard]] int64_t out_length(int axis) const {
    const WindowAxis& along = conv_.window.axes[axis];
    return conv_.transposed ? along.pixels : along.positions;
  }

  // Calls `body(tap, x_index)` for each tap that connects this index of the output with one of x,
  // which may be in the padding.
  template <class Body>
  void for_each_tap(int axis, int64_t out_index, const Body& body) const {
    const WindowAxis& along = conv_.window.axes[axis];
    for (int64_t tap = 0; tap < along.taps; ++tap) {
      if (!conv_.transposed) {
        body(tap, along.pixel(out_index, tap));
      } else if (const int64_t offset = out_index - along.pixel(0, tap);
                 offset % along.stride == 0) {
        body(tap, offset / along.stride);
      }
    }
  }

  // Finds the start of each line of x that an output line sees, and the weights for it.
  void find_window_rows(std::vector<Tap>& rows, int64_t line) const {
    const int64_t height_taps = conv_.window.axes[1].taps;
    const int64_t width_taps = conv_.window.axes[2].taps;
    const int64_t plane = line / out_length(1);
    const int64_t n = plane / out_length(0);
    rows.clear();
    for_each_tap(0, plane % out_length(0), [&](int64_t i, int64_t z) {
      if (z < 0 || z >= x_length(0)) return;
      for_each_tap(1, line % out_length(1), [&](int64_t j, int64_t y) {
        if (y < 0 || y >= x_length(1)) return;
        const int64_t x_line = (((n * x_length(0)) + z) * x_length(1)) + y;
        rows.push_back({operands_.x + (x_line * x_length(2) * conv_.groups),
                        operands_.w + (((i * height_taps) + j) * width_taps * conv_.groups)});
      });
    });
  }

  // Cuts the columns into runs, each of which ends where a tap enters or leaves the padding.
  void compute(std::vector<Tap>& taps, std::span<const Tap> window_rows, int64_t line,
               Range columns) const {
    const int64_t channels = conv_.groups;
    const int64_t stride = conv_.window.axes[2].stride;
    const int64_t x_step = conv_.transposed ? 1 : stride;
    const int64_t out_step = conv_.transposed ? stride : 1;
    const int64_t phases = std::min(out_step, columns.end - columns.begin);
    for (int64_t phase = 0; phase < phases; ++phase) {
      for (int64_t column = columns.begin + phase; column < columns.end;) {
        int64_t count = ceil_div(columns.end - column, out_step);
        taps.clear();
        for_each_tap(2, column, [&](int64_t tap, int64_t x) {
          if (x >= x_length(2)) return;
          const int64_t distance = x < 0 ? -x : x_length(2) - x;
          if (distance <= (count - 1) * x_step) count = ceil_div(distance, x_step);
          if (x < 0) return;
          for (const Tap& row : window_rows)
            taps.push_back({row.x + (x * channels), row.w + (tap * channels)});
        });
        DepthwiseRun<T>{.taps = taps,
                        .bias = operands_.bias,
                        .out = operands_.out + (((line * out_length(2)) + column) * channels),
                        .pixels = count,
                        .channels = channels,
                        .x_stride = count > 1 ? x_step * channels : 0,
                        .out_stride = count > 1 ? out_step * channels : 0}
            .compute();
        column += count * out_step;
      }
    }
  }

  // The residual and the activation. The bias has been added already.
  void apply_epilogue(int64_t first_pixel, int64_t pixels) const {
    if (operands_.residual == nullptr && activation_ == FR_ACTIVATION_NONE) return;
    const int64_t first = first_pixel * conv_.groups;
    const Epilogue<T> epilogue = {.residual = {operands_.residual, 1, 0, 0},
                                  .activation = activation_};
    epilogue.apply({operands_.out + first, 1, pixels * conv_.groups, 0}, 0, first);
  }

  const Convolution& conv_;
  const ConvOperands<T>& operands_;
  int64_t activation_;
};

}  // namespace ferrule::cpu
