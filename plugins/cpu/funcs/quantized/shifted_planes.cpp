#include "funcs/quantized/shifted_planes.h"

#include <algorithm>
#include <cstring>
#include <numeric>

#include "funcs/base/simd.h"
#include "funcs/nn/image_copy.h"

namespace ferrule::cpu::quantized {
namespace {

// Takes Count bytes at a time, as the low bytes of pairs. The last of them in a row overlap those
// before, and are high bytes, so that nothing past the row is read.
template <int Count>
void copy_even_bytes(const Matrix<uint8_t>& to, const Matrix<const uint8_t>& from) {
  if (to.columns <= Count) {
    if constexpr (Count > 4) return copy_even_bytes<Count / 2>(to, from);
    return copy_pixels(to, from);
  }
  const auto copy = [](uint8_t* out, const uint8_t* in, int shift) {
    uint16_t pairs[Count];
    std::memcpy(pairs, in, sizeof pairs);
    CPU_NO_UNROLL
    for (int i = 0; i < Count; ++i) out[i] = static_cast<uint8_t>(pairs[i] >> shift);
  };
  const int64_t last = to.columns - Count;
  for (int64_t row = 0; row < to.rows; ++row) {
    uint8_t* out = &to(row, 0);
    const uint8_t* in = &from(row, 0);
    for (int64_t i = 0; i < last; i += Count) copy(out + i, in + (2 * i), 0);
    copy(out + last, in + (2 * last) - 1, 8);
  }
}

}  // namespace

ShiftedPlanes::ShiftedPlanes(const Window& window) : window_(window) {
  std::array<int64_t, 3> shifts{};  // From one tap of a phase to its next.
  bool is_outermost = true;
  for (size_t i = 0; i < axes_.size(); ++i) {
    const WindowAxis& axis = window.axes[i];
    const int64_t common = std::gcd(axis.stride, axis.dilation);
    shifts[i] = axis.dilation / common;
    // Sharing would waste memory where the taps are further apart than there are positions.
    const bool shares = is_outermost && shifts[i] <= axis.positions;
    const int64_t phases = shares ? std::min(axis.stride / common, axis.taps) : axis.taps;
    axes_[i].extent = axis.positions + ((axis.taps - 1) / phases * shifts[i]);
    for (int64_t tap = 0; tap < phases; ++tap) {
      const Range inside = axis.positions_seeing({0, axis.pixels}, tap, {0, axes_[i].extent});
      axes_[i].phases.push_back({axis.pixel(0, tap), inside});
    }
    is_outermost &= axes_[i].extent == 1;
  }

  int64_t plane_stride = axes_[0].extent * axes_[1].extent * axes_[2].extent;
  int64_t element_stride = 1;
  tap_offsets_ = {0};
  for (size_t i = axes_.size(); i-- > 0;) {
    const auto inner = std::ssize(tap_offsets_);
    const auto phases = std::ssize(axes_[i].phases);
    for (int64_t tap = 1; tap < window.axes[i].taps; ++tap) {
      const int64_t offset =
          (tap % phases * plane_stride) + (tap / phases * shifts[i] * element_stride);
      for (int64_t k = 0; k < inner; ++k) tap_offsets_.push_back(tap_offsets_[k] + offset);
    }
    plane_stride *= phases;
    element_stride *= axes_[i].extent;
  }
  size_ = plane_stride;
}

void ShiftedPlanes::fill(uint8_t* planes, const uint8_t* channel, uint8_t padding) const {
  const auto& [depth, height, width] = window_.axes;
  const int64_t slice_size = axes_[1].extent * axes_[2].extent;
  std::memset(planes, padding, size_);
  for (const Phase& z : axes_[0].phases) {
    for (const Phase& y : axes_[1].phases) {
      for (const Phase& x : axes_[2].phases) {
        for (int64_t i = z.inside.begin; i < z.inside.end; ++i) {
          const int64_t slice = z.first + (i * depth.stride);
          fill_rows(planes + (i * slice_size), channel + (slice * height.pixels * width.pixels), y,
                    x, padding);
        }
        planes += axes_[0].extent * slice_size;
      }
    }
  }
}

void ShiftedPlanes::fill_rows(uint8_t* to, const uint8_t* slice, const Phase& y, const Phase& x,
                              uint8_t padding) const {
  const int64_t rows = y.inside.end - y.inside.begin;
  const int64_t count = x.inside.end - x.inside.begin;
  if (rows <= 0 || count <= 0) return;
  const auto& [depth, height, width] = window_.axes;
  const int64_t extent = axes_[2].extent;
  const int64_t row_stride = height.stride * width.pixels;
  const int64_t stride = width.stride;
  const uint8_t* from = slice + ((y.first + (y.inside.begin * height.stride)) * width.pixels) +
                        x.first + (x.inside.begin * stride);
  to += (y.inside.begin * extent) + x.inside.begin;

  // Rows are short, so where they lie as far apart on both sides, one copy takes them all. It
  // brings along the pixels between them.
  if (stride == 1 && row_stride == extent) {
    std::memcpy(to, from, ((rows - 1) * extent) + count);
    for (int64_t gap = count; gap < extent; ++gap) {
      for (int64_t row = 0; row < rows - 1; ++row) to[(row * extent) + gap] = padding;
    }
    return;
  }
  const Matrix<uint8_t> out = {to, rows, count, extent};
  const Matrix<const uint8_t> in = {from, rows, count, row_stride, stride};
  if (stride != 2) return copy_pixels(out, in);
  with_simd_if<true>([=] { copy_even_bytes<16>(out, in); });
}

}  // namespace ferrule::cpu::quantized
