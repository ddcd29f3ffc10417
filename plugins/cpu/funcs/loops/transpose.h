// Transposing a small square of elements in vector registers.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>

namespace ferrule::cpu {

// The side of a square of `Size`-byte elements: one 16-byte register, given vector extensions.
#ifdef __GNUC__
template <int64_t Size>
inline constexpr int64_t kTransposeSide = Size == 4 || Size == 8 ? 16 / Size : 1;
#else
template <int64_t Size>
inline constexpr int64_t kTransposeSide = 1;
#endif

// The rows of both squares are contiguous, and the strides are in bytes.
template <int64_t Size>
void transpose_square(std::byte* to, int64_t /*to_stride*/, const std::byte* from,
                      int64_t /*from_stride*/) {
  std::memcpy(to, from, Size);
}

#ifdef __GNUC__

// Vectors that may be unaligned and may alias any type.
using Vector4 [[gnu::vector_size(16), gnu::aligned(1), gnu::may_alias]] = uint32_t;
using Vector2 [[gnu::vector_size(16), gnu::aligned(1), gnu::may_alias]] = uint64_t;

template <>
inline void transpose_square<4>(std::byte* to, int64_t to_stride, const std::byte* from,
                                int64_t from_stride) {
  const Vector4 a = *reinterpret_cast<const Vector4*>(from);
  const Vector4 b = *reinterpret_cast<const Vector4*>(from + from_stride);
  const Vector4 c = *reinterpret_cast<const Vector4*>(from + (2 * from_stride));
  const Vector4 d = *reinterpret_cast<const Vector4*>(from + (3 * from_stride));
  const auto interleave_low = [](Vector4 x, Vector4 y) { return Vector4{x[0], y[0], x[1], y[1]}; };
  const auto interleave_high = [](Vector4 x, Vector4 y) { return Vector4{x[2], y[2], x[3], y[3]}; };
  *reinterpret_cast<Vector4*>(to) = interleave_low(interleave_low(a, c), interleave_low(b, d));
  *reinterpret_cast<Vector4*>(to + to_stride) =
      interleave_high(interleave_low(a, c), interleave_low(b, d));
  *reinterpret_cast<Vector4*>(to + (2 * to_stride)) =
      interleave_low(interleave_high(a, c), interleave_high(b, d));
  *reinterpret_cast<Vector4*>(to + (3 * to_stride)) =
      interleave_high(interleave_high(a, c), interleave_high(b, d));
}

template <>
inline void transpose_square<8>(std::byte* to, int64_t to_stride, const std::byte* from,
                                int64_t from_stride) {
  const Vector2 a = *reinterpret_cast<const Vector2*>(from);
  const Vector2 b = *reinterpret_cast<const Vector2*>(from + from_stride);
  *reinterpret_cast<Vector2*>(to) = Vector2{a[0], b[0]};
  *reinterpret_cast<Vector2*>(to + to_stride) = Vector2{a[1], b[1]};
}

#endif

}  // namespace ferrule::cpu
