// Our own GEMM, for a real T. Its right operand is packed beforehand. The rows of the other two are
// given by pointers, as in an indirect GEMM, so a convolution can read its image in place.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "funcs/base/matrix.h"
#include "funcs/base/memory.h"
#include "funcs/base/parallel.h"

namespace ferrule::cpu {

// A matrix cut into row-major panels that are one cache line wide. The last is padded with zeros.
template <class T>
struct PackedMatrix {
  static constexpr int64_t kWidth = kCacheLine / sizeof(T);

  T* start;  // Aligned to a cache line.
  int64_t rows;
  int64_t columns;

  [[nodiscard]] int64_t panels() const { return ceil_div(columns, kWidth); }
  [[nodiscard]] int64_t size() const { return panels() * rows * kWidth; }

  // Up to `count` panels from `first` on.
  [[nodiscard]] PackedMatrix panel_range(int64_t first, int64_t count) const {
    return {start + (first * rows * kWidth), rows,
            std::min(count * kWidth, columns - (first * kWidth))};
  }

  // Packs a matrix of the same shape, on the caller's thread. W is T, or a half float if T is
  // float.
  template <class W = T>
  void pack(const Matrix<const W>& from) const;
};

// Rows to multiply at once: enough to amortize loading a panel, and few enough to stay in cache.
inline constexpr int64_t kMaxBlockRows = 144;

// Panels to multiply at once, so that the block of the output stays in the cache too.
inline constexpr int64_t kMaxBlockPanels = 16;

// c = a * b, or c += a * b, on the caller's thread. `a` and `c` point to the same number of
// contiguous rows. Only the columns [first, last) of a and those rows of b count, at least one.
template <class T>
void packed_gemm_range(std::span<const T* const> a, const PackedMatrix<T>& b, int64_t first,
                       int64_t last, T* const* c, bool accumulate);

// The same with all the rows of b.
template <class T>
void packed_gemm(std::span<const T* const> a, const PackedMatrix<T>& b, T* const* c,
                 bool accumulate) {
  packed_gemm_range(a, b, 0, b.rows, c, accumulate);
}

// The same, while it prefetches the bytes of a matrix with contiguous rows that is needed next.
template <class T>
void packed_gemm_prefetching(std::span<const T* const> a, const PackedMatrix<T>& b, T* const* c,
                             bool accumulate, const Matrix<const std::byte>& next);

// c = a * b, where the rows have a constant stride.
template <class T>
void packed_gemm(const Matrix<const T>& a, const PackedMatrix<T>& b, const Matrix<T>& c);

// The cost of multiplying by one panel. However few the rows, each of its elements has to be read.
template <class T>
constexpr int64_t panel_work(int64_t rows, int64_t depth) {
  return (rows + 4) * PackedMatrix<T>::kWidth * depth / 8;
}

// Splits a packed GEMM among the threads. It has `blocks` blocks of `rows` rows, and an inner
// dimension of `depth`. Calls `body(block, first_panel, panels)` for parts that fit in the cache.
template <class T, class Body>
void parallel_for_gemm_blocks(int64_t blocks, int64_t rows, int64_t depth, int64_t panels,
                              const Body& body) {
  const int64_t work = panel_work<T>(rows, depth);
  parallel_for_2d(blocks, panels, work, [&](int64_t block, int64_t begin, int64_t end) {
    // A multiple of four, since the AVX-512 microkernel takes that many panels at once.
    const int64_t step = 4 * even_chunk_size(ceil_div(end - begin, 4), kMaxBlockPanels / 4);
    for (; begin < end; begin += step) body(block, begin, std::min(step, end - begin));
  });
}

}  // namespace ferrule::cpu
