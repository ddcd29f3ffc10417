// Transposing a small square of elements in vector registers.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>

namespace ferrule::cpu {

// The side of a square of elements of `Size` bytes: one 16-byte register, where we can name those.
#ifdef __GNUC__
template <int64_t Size>
inline constexpr int64_t kTransposeSide = Size == 4 || Size == 8 ? 16 / Size : 1;
#else
template <int64_t Size>
inline constexpr int64_t kTransposeSide = 1;
#endif

// Both squares are dense along a line, and the strides are the bytes from one line to the next.
template <int64_t Size>
void transpose_square(std::byte* to, int64_t /*to_stride*/, const std::byte* from,
                      int64_t /*from_stride*/) {
  std::memcpy(to, from, Size);
}

#ifdef __GNUC__

// Lines that may be unaligned and may hold any type.
using Line4 [[gnu::vector_size(16), gnu::aligned(1), gnu::may_alias]] = uint32_t;
using Line2 [[gnu::vector_size(16), gnu::aligned(1), gnu::may_alias]] = uint64_t;

template <>
inline void transpose_square<4>(std::byte* to, int64_t to_stride, const std::byte* from,
                                int64_t from_stride) {
  const Line4 a = *reinterpret_cast<const Line4*>(from);
  const Line4 b = *reinterpret_cast<const Line4*>(from + from_stride);
  const Line4 c = *reinterpret_cast<const Line4*>(from + (2 * from_stride));
  const Line4 d = *reinterpret_cast<const Line4*>(from + (3 * from_stride));
  const auto zip_low = [](Line4 x, Line4 y) { return Line4{x[0], y[0], x[1], y[1]}; };
  const auto zip_high = [](Line4 x, Line4 y) { return Line4{x[2], y[2], x[3], y[3]}; };
  *reinterpret_cast<Line4*>(to) = zip_low(zip_low(a, c), zip_low(b, d));
  *reinterpret_cast<Line4*>(to + to_stride) = zip_high(zip_low(a, c), zip_low(b, d));
  *reinterpret_cast<Line4*>(to + (2 * to_stride)) = zip_low(zip_high(a, c), zip_high(b, d));
  *reinterpret_cast<Line4*>(to + (3 * to_stride)) = zip_high(zip_high(a, c), zip_high(b, d));
}

template <>
inline void transpose_square<8>(std::byte* to, int64_t to_stride, const std::byte* from,
                                int64_t from_stride) {
  const Line2 a = *reinterpret_cast<const Line2*>(from);
  const Line2 b = *reinterpret_cast<const Line2*>(from + from_stride);
  *reinterpret_cast<Line2*>(to) = Line2{a[0], b[0]};
  *reinterpret_cast<Line2*>(to + to_stride) = Line2{a[1], b[1]};
}

#endif

}  // namespace ferrule::cpu
