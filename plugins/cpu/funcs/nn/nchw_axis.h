// The polyphase decomposition of one axis of a convolution, which turns any stride into stride 1.
//
// A convolution reads x with a stride, and a transposed one writes its output with one. The pixels
// that are whole strides apart form a phase, and a sample is a pixel's index within its phase. Each
// tap then connects one phase of x with one phase of the output, at a fixed shift.
#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "funcs/base/parallel.h"
#include "funcs/nn/window.h"

namespace ferrule::cpu {

struct NchwAxis {
  // Sample p of the output's phase reads sample p + shift of the phase of x.
  struct Tap {
    int64_t x_phase;
    int64_t out_phase;
    int64_t shift;
  };

  int64_t x_length;
  int64_t out_length;
  int64_t x_step;
  int64_t out_step;
  std::vector<int64_t> x_starts;  // The pixel at sample 0 of each phase that some tap reads.
  std::vector<Tap> taps;
  int64_t halo = 0;  // The largest shift.

  NchwAxis(const WindowAxis& axis, bool transposed)
      : x_length(transposed ? axis.positions : axis.pixels),
        out_length(transposed ? axis.pixels : axis.positions),
        x_step(transposed ? 1 : axis.stride),
        out_step(transposed ? axis.stride : 1) {
    const auto steps_to = [&](int64_t tap) { return -ceil_div(-axis.pixel(0, tap), axis.stride); };
    const int64_t first = steps_to(0);
    const int64_t last = steps_to(axis.taps - 1);
    for (int64_t tap = 0; tap < axis.taps; ++tap) {
      const int64_t steps = steps_to(tap);
      const int64_t phase = axis.pixel(0, tap) - (steps * axis.stride);
      taps.push_back(transposed ? Tap{phase_from(-last), phase, last - steps}
                                : Tap{phase_from((first * x_step) + phase), 0, steps - first});
    }
    halo = last - first;
  }

  [[nodiscard]] int64_t samples() const { return ceil_div(out_length, out_step); }

  [[nodiscard]] int64_t x_pixel(int64_t phase, int64_t sample) const {
    return x_starts[phase] + (sample * x_step);
  }
  [[nodiscard]] int64_t out_pixel(int64_t phase, int64_t sample) const {
    return phase + (sample * out_step);
  }

  // The samples of a phase of x that these output samples read, leaving out the padding.
  [[nodiscard]] Range x_samples(int64_t phase, Range samples) const {
    return {std::max(samples.begin, ceil_div(-x_starts[phase], x_step)),
            std::min(samples.end + halo, ceil_div(x_length - x_starts[phase], x_step))};
  }

  // Those of these samples that exist in a phase of the output.
  [[nodiscard]] Range out_samples(int64_t phase, Range samples) const {
    return {samples.begin, std::min(samples.end, ceil_div(out_length - phase, out_step))};
  }

  // The pixels at these samples, in all phases of the output.
  [[nodiscard]] Range out_pixels(Range samples) const {
    return {samples.begin * out_step, std::min(samples.end * out_step, out_length)};
  }

 private:
  int64_t phase_from(int64_t start) {
    const int64_t phase = std::ranges::find(x_starts, start) - x_starts.begin();
    if (phase == std::ssize(x_starts)) x_starts.push_back(start);
    return phase;
  }
};

}  // namespace ferrule::cpu
