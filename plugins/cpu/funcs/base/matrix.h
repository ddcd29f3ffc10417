// Strided matrix views, and the arguments of a GEMM.
#pragma once

#include <algorithm>
#include <cstdint>
#include <limits>

namespace ferrule::cpu {

// A view with strides in elements.
template <class T>
struct Matrix {
  T* start;
  int64_t rows;
  int64_t columns;
  int64_t row_stride;
  int64_t column_stride = 1;

  T& operator()(int64_t row, int64_t column) const {
    return start[(row * row_stride) + (column * column_stride)];
  }

  [[nodiscard]] Matrix transposed() const {
    return {start, columns, rows, column_stride, row_stride};
  }

  // Up to `count` rows, or columns, from `first` on.
  [[nodiscard]] Matrix row_range(int64_t first, int64_t count) const {
    return {&(*this)(first, 0), std::min(count, rows - first), columns, row_stride, column_stride};
  }
  [[nodiscard]] Matrix column_range(int64_t first, int64_t count) const {
    return transposed().row_range(first, count).transposed();
  }

  // BLAS's leading dimension, or 0 if this is not a row-major matrix that BLAS accepts.
  [[nodiscard]] int64_t leading_dimension() const {
    const int64_t step = rows == 1 ? columns : row_stride;
    const bool contiguous = columns == 1 || column_stride == 1;
    return contiguous && step >= columns && step <= std::numeric_limits<int32_t>::max() ? step : 0;
  }
};

// An operand as BLAS takes it: row-major, or the transpose of that.
template <class T>
struct BlasOperand {
  const T* start;
  int64_t leading_dimension;  // 0 if the strides fit neither form.
  bool transposed;

  explicit BlasOperand(const Matrix<const T>& matrix)
      : start(matrix.start),
        leading_dimension(matrix.leading_dimension()),
        transposed(leading_dimension == 0) {
    if (transposed) leading_dimension = matrix.transposed().leading_dimension();
  }
};

// c = a * b, or c += a * b. The rows of c are contiguous, and c overlaps neither a nor b.
template <class T, class W = T>
struct GemmArgs {
  Matrix<const T> a;
  Matrix<const W> b;
  Matrix<T> c;
  bool accumulate = false;
};

}  // namespace ferrule::cpu
