// Moving elements, bit for bit, between layouts that do not overlap.
#pragma once

#include <ferrule/extension.h>

#include <cstddef>
#include <cstdint>

#include "funcs/matrix.h"

namespace ferrule::cpu {

// Two-dimensional memory, with strides in bytes.
struct Plane {
  std::byte* start;
  int64_t row_stride;
  int64_t column_stride;
};

inline std::byte* at(const Plane& plane, int64_t row, int64_t column) {
  return plane.start + (row * plane.row_stride) + (column * plane.column_stride);
}

inline Plane from_corner(const Plane& plane, int64_t row, int64_t column) {
  return {at(plane, row, column), plane.row_stride, plane.column_stride};
}

inline Plane flipped(const Plane& plane) {
  return {plane.start, plane.column_stride, plane.row_stride};
}

// Copies elements of `size` bytes on the caller's thread.
void copy_plane(const Plane& to, const Plane& from, int64_t rows, int64_t columns, int64_t size);

// Fills `to` from the top left corner of `from`.
template <class T, class Source>
void copy_matrix(const Matrix<T>& to, const Matrix<Source>& from) {
  constexpr int64_t kSize = sizeof(T);
  const auto plane = [](const auto& matrix) {
    return Plane{reinterpret_cast<std::byte*>(const_cast<T*>(matrix.start)),
                 matrix.row_stride * kSize, matrix.column_stride * kSize};
  };
  copy_plane(plane(to), plane(from), to.rows, to.columns, kSize);
}

// Copies between tensors of one shape and dtype, in tiles and on several threads.
void copy_tensor(const FrTensor& to, const FrTensor& from);

}  // namespace ferrule::cpu
