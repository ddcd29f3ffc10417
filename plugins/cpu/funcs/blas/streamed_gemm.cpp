#include "funcs/blas/streamed_gemm.h"

#include <algorithm>
#include <array>

#include "funcs/blas/packed_gemm.h"
#include "funcs/blas/thin_gemm.h"
#include "funcs/loops/strided_copy.h"

namespace ferrule::cpu {
namespace {

// With no more rows than this, packing b costs more than it saves.
constexpr int64_t kThinRows = 16;

// A block of b, the next one and their part of c all stay in a cache of about 1 MiB.
constexpr int64_t kBlockPanels = 24;
constexpr int64_t kBlockDepth = 128;

// Memory is read at full speed only in runs of about this many bytes.
constexpr int64_t kLongRun = 8192;

// Packs one block of b at a time, and prefetches the next while it multiplies by that one.
template <class T>
void multiply_by_blocks(const Matrix<const T>& a, const Matrix<const T>& b, const Matrix<T>& c) {
  constexpr int64_t kTileWidth = 4 * PackedMatrix<T>::kWidth;
  const int64_t width =
      kTileWidth * even_chunk_size(ceil_div(b.columns, kTileWidth), kBlockPanels / 4);
  const int64_t depth = even_chunk_size(b.rows, kBlockDepth);
  const auto block_at = [&](int64_t k, int64_t j) {
    return b.row_range(k, depth).column_range(j, width);
  };
  const Workspace<T> workspace(depth * width);
  std::array<const T*, kMaxBlockRows> a_rows;
  std::array<T*, kMaxBlockRows> c_rows;
  for (int64_t j = 0; j < b.columns; j += width) {
    for (int64_t k = 0; k < b.rows; k += depth) {
      const Matrix<const T> block = block_at(k, j);
      const PackedMatrix<T> packed = {workspace.data(), block.rows, block.columns};
      packed.pack(block);
      for (int64_t i = 0; i < a.rows; ++i) {
        a_rows[i] = &a(i, k);
        c_rows[i] = &c(i, j);
      }
      Matrix<const T> next = block;
      if (k + depth < b.rows) {
        next = block_at(k + depth, j);
      } else if (j + width < b.columns) {
        next = block_at(0, j + width);
      }
      packed_gemm_prefetching<T>(std::span(a_rows).first(a.rows), packed, c_rows.data(), k > 0,
                                 next);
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

// Each thread takes whole rows of b, and their partial sums are then added in order.
template <class T>
void multiply_by_layers(const Matrix<const T>& a, const Matrix<const T>& b, const Matrix<T>& c,
                        int64_t layers) {
  const int64_t depth = ceil_div(b.rows, layers);
  layers = ceil_div(b.rows, depth);
  const Workspace<T> partial_sums((layers - 1) * c.rows * c.columns);
  const auto sums_of = [&](int64_t layer) -> Matrix<T> {
    if (layer == 0) return c;
    return {partial_sums.data() + ((layer - 1) * c.rows * c.columns), c.rows, c.columns, c.columns};
  };
  parallel_for(layers, kGrainSize, [&](int64_t begin, int64_t end) {
    for (int64_t layer = begin; layer < end; ++layer) {
      thin_gemm(a.column_range(layer * depth, depth), b.row_range(layer * depth, depth),
                sums_of(layer));
    }
  });
  for (int64_t layer = 1; layer < layers; ++layer) {
    for (int64_t i = 0; i < c.rows; ++i) {
      T* totals = &c(i, 0);
      std::transform(totals, totals + c.columns, &sums_of(layer)(i, 0), totals, std::plus());
    }
  }
}

}  // namespace

template <class T>
void streamed_gemm(const Matrix<const T>& a, const Matrix<const T>& b, const Matrix<T>& c,
                   const OnBlockDone& on_done) {
  constexpr int64_t kWidth = PackedMatrix<T>::kWidth;
  const int64_t height = even_chunk_size(a.rows, kMaxBlockRows);
  const int64_t panels = ceil_div(b.columns, kWidth);
  const int64_t work = panel_work<T>(height, b.rows);
  const int64_t threads = std::min<int64_t>(available_threads(), panels * work / kGrainSize);
  const bool is_thin = a.rows <= kThinRows;
  if (is_thin && b.column_stride == 1 && threads > 1 &&
      panels * int64_t{kCacheLine} < threads * kLongRun) {
    multiply_by_layers(a, b, c, threads);
    return on_done(0, c.rows, 0, c.columns);
  }
  const auto multiply =
      is_thin ? thin_gemm<T> : (b.row_stride == 1 ? multiply_transposed<T> : multiply_by_blocks<T>);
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
template void streamed_gemm(const Matrix<const double>&, const Matrix<const double>&,
                            const Matrix<double>&, const OnBlockDone&);

}  // namespace ferrule::cpu
