#include "funcs/blas/thin_gemm.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "funcs/base/memory.h"
#include "funcs/base/parallel.h"
#include "funcs/base/simd_vector.h"
#include "funcs/loops/pairwise_reduce.h"
#include "funcs/loops/widen.h"
#include "funcs/math/arithmetic.h"
#include "funcs/math/convert.h"

namespace ferrule::cpu {
namespace {

// A tile has up to kTileRows rows of kTileVectors accumulators, which stay in registers.
constexpr int kTileVectors = 4;
template <int Bytes>
constexpr int kTileRows = Bytes == 64 || kVectorRegisters > 16 ? 4 : 3;

// The contiguous lines of b that all the tiles read in turn, while those are in the cache.
constexpr int64_t kBlockLines = 64;

// How many lines ahead to prefetch. The hardware's own prefetcher stops at the end of each page.
constexpr int64_t kPrefetchLines = 16;

// Rows of at least this many bytes are left to the hardware's prefetcher, which is faster on them,
// and follows only so many at once.
constexpr int64_t kLongRow = 1024;
constexpr int64_t kLongRowsAtOnce = 16;

template <class T>
bool has_long_rows(const Matrix<const T>& b) {
  return b.column_stride == 1 && b.columns * int64_t{sizeof(T)} >= kLongRow;
}

template <class T, int Bytes>
constexpr int kLanes = sizeof(Vector<T, Bytes>) / sizeof(T);

template <class T, int Bytes>
T sum_lanes(const Vector<T, Bytes>& lanes) {
  if constexpr (sizeof(lanes) > 16) {
    Vector<T, Bytes / 2> halves[2];
    std::memcpy(halves, &lanes, sizeof(lanes));
    return sum_lanes<T, Bytes / 2>(halves[0] + halves[1]);
  } else {
    std::array<T, kLanes<T, Bytes>> terms;
    std::memcpy(terms.data(), &lanes, sizeof(lanes));
    return reduce_tree<Add, kLanes<T, Bytes>>(0, 1, [&](int64_t i) { return terms[i]; });
  }
}

// Sets `Columns` columns of c from `first` on, as dot products with contiguous columns of b.
template <class T, int Bytes, int Rows, int Columns, class W>
void dot_tile(const GemmArgs<T, W>& args, int64_t first) {
  using Lanes = Vector<T, Bytes>;
  const Matrix<const T> a = args.a;
  const W* b = &args.b(0, first);
  const int64_t stride = args.b.column_stride;
  Lanes sums[Rows][Columns];
  unrolled<Rows>([&](int i) { unrolled<Columns>([&](int j) { sums[i][j] = Lanes{}; }); });
  int64_t k = 0;
  for (; k + kLanes<T, Bytes> <= a.columns; k += kLanes<T, Bytes>) {
    unrolled<Columns>([&](int j) {
      prefetch(b + ((j + kPrefetchLines) * stride) + k);
      Lanes column;
      load_widened<Bytes>(reinterpret_cast<T*>(&column), b + (j * stride) + k);
      unrolled<Rows>([&](int i) {
        sums[i][j] += *reinterpret_cast<const Lanes*>(a.start + (i * a.row_stride) + k) * column;
      });
    });
  }
  T totals[Rows][Columns];
  unrolled<Rows>([&](int i) {
    unrolled<Columns>([&](int j) { totals[i][j] = sum_lanes<T, Bytes>(sums[i][j]); });
  });
  CPU_NO_UNROLL
  for (; k < a.columns; ++k) {
    unrolled<Rows>([&](int i) {
      unrolled<Columns>([&](int j) { totals[i][j] += a(i, k) * convert<T>(b[(j * stride) + k]); });
    });
  }
  unrolled<Rows>([&](int i) { std::copy_n(totals[i], Columns, &args.c(i, first)); });
}

// Computes `Vectors` vectors of c from column `first` on, as weighted sums of the rows of b. Those
// are contiguous, unless a vector is one element.
template <class T, int Bytes, int Rows, int Vectors, class W>
void axpy_tile(const GemmArgs<T, W>& args, int64_t first) {
  using Lanes = Vector<T, Bytes>;
  const Matrix<const T> a = args.a;
  const W* b = &args.b(0, first);
  const int64_t stride = args.b.row_stride;
  const bool prefetches = !has_long_rows(args.b);
  Lanes sums[Rows][Vectors];
  unrolled<Rows>([&](int i) { unrolled<Vectors>([&](int j) { sums[i][j] = Lanes{}; }); });
  for (int64_t k = 0; k < a.columns; ++k, b += stride) {
    unrolled<Vectors>([&](int j) {
      const W* from = b + (j * kLanes<T, Bytes>);
      if (prefetches && j * sizeof(W) * kLanes<T, Bytes> % kCacheLine == 0)
        prefetch(from + (kPrefetchLines * stride));
      Lanes row;
      load_widened<Bytes>(reinterpret_cast<T*>(&row), from);
      unrolled<Rows>([&](int i) { sums[i][j] += a.start[(i * a.row_stride) + k] * row; });
    });
  }
  unrolled<Rows>([&](int i) {
    auto* c = reinterpret_cast<Lanes*>(&args.c(i, first));
    unrolled<Vectors>([&](int j) { c[j] = args.accumulate ? c[j] + sums[i][j] : sums[i][j]; });
  });
}

template <class T>
bool takes_dot_products(const Matrix<const T>& b) {
  return b.row_stride == 1 && (b.column_stride != 1 || b.columns == 1);
}

template <class T, int Bytes, int Rows = kTileRows<Bytes>, class W>
void multiply_rows(const GemmArgs<T, W>& args) {
  if constexpr (Rows > 1) {
    if (args.a.rows < Rows) return multiply_rows<T, Bytes, Rows - 1>(args);
  }
  int64_t column = 0;
  const auto cover = [&](int64_t width, const auto& tile) {
    for (; column + width <= args.b.columns; column += width) tile();
  };
  if (takes_dot_products(args.b)) {
    cover(kTileVectors, [&] { dot_tile<T, Bytes, Rows, kTileVectors>(args, column); });
    cover(1, [&] { dot_tile<T, Bytes, Rows, 1>(args, column); });
    return;
  }
  if (args.b.column_stride == 1) {
    cover(kTileVectors * kLanes<T, Bytes>,
          [&] { axpy_tile<T, Bytes, Rows, kTileVectors>(args, column); });
    cover(kLanes<T, Bytes>, [&] { axpy_tile<T, Bytes, Rows, 1>(args, column); });
  }
  cover(1, [&] { axpy_tile<T, sizeof(T), Rows, 1>(args, column); });
}

template <class T, int Bytes, class W>
void multiply_blocks(const Matrix<const T>& a, const Matrix<const W>& b, const Matrix<T>& c) {
  const int64_t height = even_chunk_size(a.rows, kTileRows<Bytes>);
  const int64_t width = takes_dot_products(b) ? kBlockLines : b.columns;
  const int64_t lines = has_long_rows(b) ? kLongRowsAtOnce : kBlockLines;
  const int64_t depth = takes_dot_products(b) ? b.rows : lines;
  for (int64_t j = 0; j < b.columns; j += width) {
    for (int64_t k = 0; k < b.rows; k += depth) {
      for (int64_t i = 0; i < a.rows; i += height) {
        multiply_rows<T, Bytes>(GemmArgs<T, W>{.a = a.row_range(i, height).column_range(k, depth),
                                               .b = b.row_range(k, depth).column_range(j, width),
                                               .c = c.row_range(i, height).column_range(j, width),
                                               .accumulate = k > 0});
      }
    }
  }
}

}  // namespace

template <class T, class W>
void thin_gemm(const Matrix<const T>& a, const Matrix<const W>& b, const Matrix<T>& c) {
  with_vector_width([&]<int Bytes>() { multiply_blocks<T, Bytes>(a, b, c); });
}

template void thin_gemm(const Matrix<const float>&, const Matrix<const float>&,
                        const Matrix<float>&);
template void thin_gemm(const Matrix<const float>&, const Matrix<const Float16>&,
                        const Matrix<float>&);
template void thin_gemm(const Matrix<const float>&, const Matrix<const BFloat16>&,
                        const Matrix<float>&);
template void thin_gemm(const Matrix<const double>&, const Matrix<const double>&,
                        const Matrix<double>&);

}  // namespace ferrule::cpu
