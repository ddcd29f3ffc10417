// Bitwise copies between strided layouts that do not overlap.
#pragma once

#include <ferrule/extension.h>

#include <cstddef>
#include <cstdint>

#include "funcs/base/matrix.h"

namespace ferrule::cpu {

// An untyped 2-D view, with strides in bytes.
struct ByteMatrix {
  std::byte* start;
  int64_t row_stride;
  int64_t column_stride;
};

inline std::byte* at(const ByteMatrix& view, int64_t row, int64_t column) {
  return view.start + (row * view.row_stride) + (column * view.column_stride);
}

inline ByteMatrix submatrix(const ByteMatrix& view, int64_t row, int64_t column) {
  return {at(view, row, column), view.row_stride, view.column_stride};
}

inline ByteMatrix transposed(const ByteMatrix& view) {
  return {view.start, view.column_stride, view.row_stride};
}

// Copies elements of `size` bytes on the caller's thread.
void copy_2d(const ByteMatrix& to, const ByteMatrix& from, int64_t rows, int64_t columns,
             int64_t size);

// Fills `to` from the top left corner of `from`.
template <class T, class Source>
void copy_matrix(const Matrix<T>& to, const Matrix<Source>& from) {
  constexpr int64_t kSize = sizeof(T);
  const auto as_bytes = [](const auto& matrix) {
    return ByteMatrix{reinterpret_cast<std::byte*>(const_cast<T*>(matrix.start)),
                      matrix.row_stride * kSize, matrix.column_stride * kSize};
  };
  copy_2d(as_bytes(to), as_bytes(from), to.rows, to.columns, kSize);
}

// Copies between tensors of one shape and dtype, in tiles and on several threads.
void copy_tensor(const FrTensor& to, const FrTensor& from);

}  // namespace ferrule::cpu
