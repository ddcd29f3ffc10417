#include "funcs/blas/streamed_gemm.h"

#include <algorithm>
#include <array>

#include "funcs/blas/packed_gemm.h"
#include "funcs/blas/thin_gemm.h"
#include "funcs/loops/strided_copy.h"

namespace ferrule::cpu {
namespace {

// With no more rows than this, waiting for b takes longer than multiplying by it.
constexpr int64_t kThinRows = 8;

// Packs one block of b at a time, and prefetches the next while it multiplies by that one.
template <class T>
void multiply_by_blocks(const Matrix<const T>& a, const Matrix<const T>& b, const Matrix<T>& c) {
  constexpr int64_t kWidth = 4 * PackedMatrix<T>::kWidth;
  const int64_t depth = even_chunk_size(b.rows, kMaxBlockDepth);
  const Workspace<T> workspace(depth * kWidth);
  std::array<const T*, kMaxBlockRows> a_rows;
  std::array<T*, kMaxBlockRows> c_rows;
  for (int64_t k = 0; k < b.rows; k += depth) {
    for (int64_t j = 0; j < b.columns; j += kWidth) {
      const Matrix<const T> block = b.row_range(k, depth).column_range(j, kWidth);
      const PackedMatrix<T> packed = {workspace.data(), block.rows, block.columns};
      packed.pack(block);
      for (int64_t i = 0; i < a.rows; ++i) {
        a_rows[i] = &a(i, k);
        c_rows[i] = &c(i, j);
      }
      const bool ends_rows = j + kWidth >= b.columns;
      const T* next = ends_rows ? &b(std::min(k + depth, b.rows - 1), 0) : &b(k, j + kWidth);
      packed_gemm_prefetching<T>(std::span(a_rows).first(a.rows), packed, c_rows.data(), k > 0,
                                 next, b.row_stride);
    }
  }
}

// The columns of b are contiguous, so they serve as they are for the rows of c^T = b^T a^T.
template <class T>
void multiply_transposed(const Matrix<const T>& a, const Matrix<const T>& b, const Matrix<T>& c) {
  PackedMatrix<T> packed = {nullptr, a.columns, a.rows};
  const int64_t stride = packed.panels() * PackedMatrix<T>::kWidth;
  const Workspace<T> workspace(packed.size() + (kMaxBlockRows * stride));
  packed.start = workspace.data();
  packed.pack(a.transposed());
  packed.columns = stride;  // Whole panels are faster, and their padding is never copied out.
  for (int64_t j = 0; j < b.columns; j += kMaxBlockRows) {
    const Matrix<const T> rows = b.column_range(j, kMaxBlockRows).transposed();
    const Matrix<T> product = {packed.start + packed.size(), rows.rows, stride, stride};
    packed_gemm(rows, packed, product);
    copy_matrix<T>(c.column_range(j, kMaxBlockRows), product.transposed());
  }
}

}  // namespace

template <class T>
void streamed_gemm(const Matrix<const T>& a, const Matrix<const T>& b, const Matrix<T>& c) {
  if (a.rows <= kThinRows) return thin_gemm(a, b, c);
  b.row_stride == 1 ? multiply_transposed(a, b, c) : multiply_by_blocks(a, b, c);
}

template void streamed_gemm(const Matrix<const float>&, const Matrix<const float>&,
                            const Matrix<float>&);
template void streamed_gemm(const Matrix<const double>&, const Matrix<const double>&,
                            const Matrix<double>&);

}  // namespace ferrule::cpu
