#include "funcs/blas/streamed_gemm.h"

#include <algorithm>
#include <array>

#include "funcs/blas/packed_gemm.h"
#include "funcs/blas/parallel_gemm.h"
#include "funcs/blas/thin_gemm.h"
#include "funcs/loops/strided_copy.h"
#include "funcs/loops/widen.h"

namespace ferrule::cpu {
namespace {

// A block of b, the next one and their part of c all stay in a cache of about 1 MiB.
constexpr int64_t kBlockPanels = 24;
constexpr int64_t kBlockDepth = 128;

// The block of b^T that is widened at once.
constexpr int64_t kWidenedRows = 48;
constexpr int64_t kWidenedDepth = 384;

// Memory is read at full speed only in runs of about this many bytes.
constexpr int64_t kLongRun = 8192;

// With no more rows of a than this, packing b costs more than it saves.
template <class W>
int64_t most_thin_rows(const Matrix<const W>& b) {
  if (is_slow_to_widen<W>()) return 3;  // thin_gemm() widens b again for every few rows.
  return Half<W> && b.row_stride == 1 ? 24 : 16;
}

template <class W>
Matrix<const std::byte> bytes_of(const Matrix<const W>& matrix) {
  constexpr int64_t kSize = sizeof(W);
  return {reinterpret_cast<const std::byte*>(matrix.start), matrix.rows, matrix.columns * kSize,
          matrix.row_stride * kSize};
}

// The block that follows the one at (k, j), going down b and then across. The last follows itself.
template <class W>
Matrix<const W> block_after(const Matrix<const W>& b, int64_t k, int64_t depth, int64_t j,
                            int64_t width) {
  if (k + depth < b.rows) {
    k += depth;
  } else if (j + width < b.columns) {
    k = 0;
    j += width;
  }
  return b.row_range(k, depth).column_range(j, width);
}

// Packs one block of b at a time, and prefetches the next while it multiplies by that one.
template <class T, class W>
void multiply_by_blocks(const Matrix<const T>& a, const Matrix<const W>& b, const Matrix<T>& c) {
  constexpr int64_t kTileWidth = 4 * PackedMatrix<T>::kWidth;
  const int64_t width =
      kTileWidth * even_chunk_size(ceil_div(b.columns, kTileWidth), kBlockPanels / 4);
  const int64_t depth = even_chunk_size(b.rows, kBlockDepth);
  const Workspace<T> workspace(depth * width);
  std::array<const T*, kMaxBlockRows> a_rows;
  std::array<T*, kMaxBlockRows> c_rows;
  for (int64_t j = 0; j < b.columns; j += width) {
    for (int64_t k = 0; k < b.rows; k += depth) {
      const Matrix<const W> block = b.row_range(k, depth).column_range(j, width);
      const PackedMatrix<T> packed = {workspace.data(), block.rows, block.columns};
      packed.pack(block);
      for (int64_t i = 0; i < a.rows; ++i) {
        a_rows[i] = &a(i, k);
        c_rows[i] = &c(i, j);
      }
      packed_gemm_prefetching<T>(std::span(a_rows).first(a.rows), packed, c_rows.data(), k > 0,
                                 bytes_of(block_after(b, k, depth, j, width)));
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

// The same for half floats. It widens one block of b^T at a time, and prefetches the next.
template <class T, Half W>
void multiply_transposed(const Matrix<const T>& a, const Matrix<const W>& b, const Matrix<T>& c) {
  const int64_t stride = ceil_div(a.rows, PackedMatrix<T>::kWidth) * PackedMatrix<T>::kWidth;
  const int64_t depth = even_chunk_size(b.rows, kWidenedDepth);
  const Workspace<T> workspace(((b.rows + kWidenedRows) * stride) + (kWidenedRows * depth));
  const auto packed_at = [&](int64_t k, int64_t columns) -> PackedMatrix<T> {
    return {workspace.data() + (k * stride), std::min(depth, b.rows - k), columns};
  };
  for (int64_t k = 0; k < b.rows; k += depth) {
    packed_at(k, a.rows).pack(a.column_range(k, depth).transposed());
  }
  const Matrix<T> product = {workspace.data() + (b.rows * stride), kWidenedRows, stride, stride};
  T* widened = product.start + (kWidenedRows * stride);
  std::array<const T*, kWidenedRows> widened_rows;
  std::array<T*, kWidenedRows> product_rows;
  for (int64_t i = 0; i < kWidenedRows; ++i) {
    widened_rows[i] = widened + (i * depth);
    product_rows[i] = &product(i, 0);
  }
  for (int64_t j = 0; j < b.columns; j += kWidenedRows) {
    for (int64_t k = 0; k < b.rows; k += depth) {
      const Matrix<const W> block =
          b.row_range(k, depth).column_range(j, kWidenedRows).transposed();
      widen_matrix<W>({widened, block.rows, block.columns, depth}, block);
      packed_gemm_prefetching<T>(std::span(widened_rows).first(block.rows), packed_at(k, stride),
                                 product_rows.data(), k > 0,
                                 bytes_of(block_after(b, k, depth, j, kWidenedRows).transposed()));
    }
    copy_matrix<T>(c.column_range(j, kWidenedRows), product.transposed());
  }
}

}  // namespace

template <class T, class W>
void streamed_gemm(const Matrix<const T>& a, const Matrix<const W>& b, const Matrix<T>& c,
                   const OnBlockDone& on_done) {
  constexpr int64_t kWidth = PackedMatrix<T>::kWidth;
  const int64_t height = even_chunk_size(a.rows, kMaxBlockRows);
  const int64_t panels = ceil_div(b.columns, kWidth);
  const int64_t work = panel_work<T>(height, b.rows);
  const int64_t threads = std::min<int64_t>(available_threads(), panels * work / kGrainSize);
  const bool is_thin = a.rows <= most_thin_rows(b);
  if (is_thin && b.column_stride == 1 && threads > 1 &&
      panels * kWidth * int64_t{sizeof(W)} < threads * kLongRun) {
    // Each thread takes whole rows of b.
    parallel_gemm(GemmArgs<T, W>{a, b, c}, {c.rows, c.columns, ceil_div(b.rows, threads)},
                  [](const GemmArgs<T, W>& part) { thin_gemm(part.a, part.b, part.c); });
    return on_done(0, c.rows, 0, c.columns);
  }
  const auto multiply = [&](const auto&... operands) {
    if (is_thin) return thin_gemm(operands...);
    if (b.row_stride == 1) return multiply_transposed(operands...);
    multiply_by_blocks(operands...);
  };
  parallel_for_2d(ceil_div(a.rows, height), panels, work,
                  [&](int64_t block, int64_t begin, int64_t end) {
                    const int64_t row = block * height;
                    const int64_t column = begin * kWidth;
                    const Matrix<T> part =
                        c.row_range(row, height).column_range(column, (end - begin) * kWidth);
                    multiply(a.row_range(row, height), b.column_range(column, part.columns), part);
                    on_done(row, part.rows, column, part.columns);
                  });
}

template void streamed_gemm(const Matrix<const float>&, const Matrix<const float>&,
                            const Matrix<float>&, const OnBlockDone&);
template void streamed_gemm(const Matrix<const float>&, const Matrix<const Float16>&,
                            const Matrix<float>&, const OnBlockDone&);
template void streamed_gemm(const Matrix<const float>&, const Matrix<const BFloat16>&,
                            const Matrix<float>&, const OnBlockDone&);
template void streamed_gemm(const Matrix<const double>&, const Matrix<const double>&,
                            const Matrix<double>&, const OnBlockDone&);

}  // namespace ferrule::cpu
