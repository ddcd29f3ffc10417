#include "funcs/blas/gemm.h"

#include <vector>

#include "funcs/base/dtypes.h"
#include "funcs/base/simd.h"
#include "funcs/blas/onednn.h"
#include "funcs/blas/openblas.h"
#include "funcs/loops/strided_copy.h"
#include "funcs/math/arithmetic.h"

namespace ferrule::cpu {
namespace {

// The libraries count in 32 bits, so longer sides are cut into pieces.
constexpr int64_t kLibrarySide = int64_t{1} << 30;

// Operands that must be copied are taken in blocks with sides of at most this length.
constexpr int64_t kPackedSide = 512;

// In multiplications.
constexpr int64_t kTinyProduct = 256;

constexpr int64_t kFewRows = 16;
constexpr int64_t kLargeOperand = 1 << 19;  // In elements.

// Threads share rows or columns in multiples of this.
constexpr int64_t kPanel = 16;

// Calls `body` with products whose sides are at most `side`, and that add up to `whole`.
template <class T, class Body>
void for_each_block(const GemmArgs<T>& whole, int64_t side, const Body& body) {
  for (int64_t j = 0; j < whole.c.columns; j += side) {
    for (int64_t i = 0; i < whole.c.rows; i += side) {
      for (int64_t k = 0; k < whole.a.columns; k += side) {
        body(GemmArgs<T>{.a = whole.a.row_range(i, side).column_range(k, side),
                         .b = whole.b.row_range(k, side).column_range(j, side),
                         .c = whole.c.row_range(i, side).column_range(j, side),
                         .accumulate = whole.accumulate || k > 0});
      }
    }
  }
}

template <class T>
Matrix<const T> packed(const Matrix<const T>& matrix, std::vector<T>& storage) {
  storage.resize(matrix.rows * matrix.columns);
  copy_matrix<T>({storage.data(), matrix.rows, matrix.columns, matrix.columns}, matrix);
  return {storage.data(), matrix.rows, matrix.columns, matrix.columns};
}

// For products so small that calling a library would take longer.
template <class T>
void multiply_tiny(GemmArgs<T> product) {
  const auto& [a, b, c, accumulate] = product;
  for (int64_t i = 0; i < c.rows; ++i) {
    for (int64_t j = 0; j < c.columns; ++j) {
      T total = accumulate ? c(i, j) : T{};
      CPU_NO_UNROLL
      for (int64_t k = 0; k < a.columns; ++k) total = Add{}(total, Multiply{}(a(i, k), b(k, j)));
      c(i, j) = total;
    }
  }
}

template <Integer T>
void multiply(const GemmArgs<T>& whole) {
  std::vector<T> storage;
  for_each_block(whole, kPackedSide, [&](GemmArgs<T> block) {
    if (block.b.column_stride != 1) block.b = packed(block.b, storage);
    with_simd<std::make_signed_t<T>>([block] {
      const auto& [a, b, c, accumulate] = block;
      for (int64_t i = 0; i < c.rows; ++i) {
        T* totals = &c(i, 0);
        if (!accumulate) std::fill_n(totals, c.columns, T{});
        for (int64_t k = 0; k < a.columns; ++k) {
          const T factor = a(i, k);
          const T* row = &b(k, 0);
          CPU_IVDEP
          for (int64_t j = 0; j < c.columns; ++j) {
            totals[j] = Add{}(totals[j], Multiply{}(factor, row[j]));
          }
        }
      }
    });
  });
}

// oneDNN is slow to pack a large transposed a, and a large b that only a few rows will use.
template <class T>
bool suits_openblas(const GemmArgs<T>& product) {
  const auto& [a, b, c, accumulate] = product;
  if (a.rows == 1 || b.columns == 1) return false;
  if (a.column_stride != 1 && a.rows * a.columns >= kLargeOperand / 4) return true;
  return a.rows <= kFewRows && b.rows * b.columns >= kLargeOperand;
}

template <class T>
bool library_takes(const Matrix<const T>& matrix) {
  return BlasOperand<T>(matrix).leading_dimension != 0;
}

template <class T>
void multiply_with(void (*library)(const GemmArgs<T>&), const GemmArgs<T>& whole) {
  std::vector<T> a_storage;
  std::vector<T> b_storage;
  const bool direct = library_takes(whole.a) && library_takes(whole.b);
  for_each_block(whole, direct ? kLibrarySide : kPackedSide, [&](GemmArgs<T> block) {
    if (!library_takes(block.a)) block.a = packed(block.a, a_storage);
    if (!library_takes(block.b)) block.b = packed(block.b, b_storage);
    // Rows of c too far apart for a 32-bit stride go one at a time.
    const int64_t step = block.c.leading_dimension() != 0 ? block.c.rows : 1;
    for (int64_t i = 0; i < block.c.rows; i += step) {
      library({block.a.row_range(i, step), block.b, block.c.row_range(i, step), block.accumulate});
    }
  });
}

template <class T>
void multiply(const GemmArgs<T>& whole) {
  multiply_with(openblas::gemm<T>, whole);
}

}  // namespace

template <class T>
void gemm(const GemmArgs<T>& product) {
  const Matrix<T>& c = product.c;
  if (c.rows * c.columns <= kTinyProduct / product.a.columns) return multiply_tiny(product);
  if constexpr (onednn::kEnabled && std::same_as<T, float>) {
    // oneDNN shares out the work itself, on our threads.
    if (!suits_openblas(product)) return multiply_with(onednn::gemm, product);
  }
  const bool by_rows = c.rows >= c.columns;
  const int64_t panels = ceil_div(std::max(c.rows, c.columns), kPanel);
  const int64_t work = gemm_cost(kPanel, std::min(c.rows, c.columns), product.a.columns);
  parallel_for(panels, work, [&](int64_t begin, int64_t end) {
    const int64_t first = begin * kPanel;
    const int64_t count = (end - begin) * kPanel;
    GemmArgs<T> part = product;
    if (by_rows) {
      part.a = part.a.row_range(first, count);
      part.c = part.c.row_range(first, count);
    } else {
      part.b = part.b.column_range(first, count);
      part.c = part.c.column_range(first, count);
    }
    multiply(part);
  });
}

template void gemm(const GemmArgs<float>&);
template void gemm(const GemmArgs<double>&);
template void gemm(const GemmArgs<Complex64>&);
template void gemm(const GemmArgs<Complex128>&);
template void gemm(const GemmArgs<uint8_t>&);
template void gemm(const GemmArgs<uint16_t>&);
template void gemm(const GemmArgs<uint32_t>&);
template void gemm(const GemmArgs<uint64_t>&);

}  // namespace ferrule::cpu
