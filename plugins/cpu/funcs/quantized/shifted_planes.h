// An 8-bit image, laid out so that what each tap reads at successive positions is contiguous. Those
// runs are then the rows of the im2col matrix, which is never stored.
//
// Each channel becomes a few planes, which are padded and subsampled by the stride. On the
// outermost axis, taps whose pixels differ by a multiple of the stride share a plane, and start at
// different rows of it. On the others, each tap has its own.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "funcs/nn/window.h"

namespace ferrule::cpu::quantized {

class ShiftedPlanes {
 public:
  explicit ShiftedPlanes(const Window& window);

  // The bytes that one channel takes.
  [[nodiscard]] int64_t size() const { return size_; }

  // Where each tap's run starts in those.
  [[nodiscard]] const std::vector<int64_t>& tap_offsets() const { return tap_offsets_; }

  // Whether a channel is laid out this way already, as for a 1x1 window.
  [[nodiscard]] bool is_the_image() const { return window_.is_pointwise(); }

  void fill(uint8_t* planes, const uint8_t* channel, uint8_t padding) const;

 private:
  // One plane along one axis: its element i is pixel first + i * stride, where that is `inside`.
  struct Phase {
    int64_t first;
    Range inside;
  };

  struct Axis {
    int64_t extent;
    std::vector<Phase> phases;
  };

  void fill_rows(uint8_t* to, const uint8_t* slice, const Phase& y, const Phase& x,
                 uint8_t padding) const;

  Window window_;
  std::array<Axis, 3> axes_;
  std::vector<int64_t> tap_offsets_;
  int64_t size_;
};

}  // namespace ferrule::cpu::quantized
