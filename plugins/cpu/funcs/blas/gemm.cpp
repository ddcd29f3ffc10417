#include "funcs/blas/gemm.h"

#include <limits>
#include <vector>

#include "funcs/base/dtypes.h"
#include "funcs/base/simd.h"
#include "funcs/blas/onednn.h"
#include "funcs/blas/openblas.h"
#include "funcs/blas/parallel_gemm.h"
#include "funcs/loops/strided_copy.h"
#include "funcs/math/arithmetic.h"

namespace ferrule::cpu {
namespace {

// The libraries take 32-bit dimensions, so larger GEMMs are split into blocks.
constexpr int64_t kMaxLibraryDimension = int64_t{1} << 30;

// Operands that need a contiguous copy are taken in blocks of at most this many rows and columns.
constexpr int64_t kCopyBlockSize = 512;

// Up to this many multiplications, calling a library costs more than the work.
constexpr int64_t kTinyGemm = 256;

constexpr int64_t kFewRows = 16;
constexpr int64_t kLargeOperand = 1 << 19;  // In elements.

// Threads split each dimension in multiples of this.
constexpr int64_t kSplitMultiple = 16;

// Calls `body` on blocks of `whole` with no dimension above `limit`.
template <class T, class Body>
void for_each_block(const GemmArgs<T>& whole, int64_t limit, const Body& body) {
  for (int64_t j = 0; j < whole.c.columns; j += limit) {
    for (int64_t i = 0; i < whole.c.rows; i += limit) {
      for (int64_t k = 0; k < whole.a.columns; k += limit) {
        body(GemmArgs<T>{.a = whole.a.row_range(i, limit).column_range(k, limit),
                         .b = whole.b.row_range(k, limit).column_range(j, limit),
                         .c = whole.c.row_range(i, limit).column_range(j, limit),
                         .accumulate = whole.accumulate || k > 0});
      }
    }
  }
}

template <class T>
Matrix<const T> contiguous_copy(const Matrix<const T>& matrix, std::vector<T>& storage) {
  storage.resize(matrix.rows * matrix.columns);
  copy_matrix<T>({storage.data(), matrix.rows, matrix.columns, matrix.columns}, matrix);
  return {storage.data(), matrix.rows, matrix.columns, matrix.columns};
}

// The naive triple loop.
template <class T>
void tiny_gemm(GemmArgs<T> args) {
  const auto& [a, b, c, accumulate] = args;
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
void default_gemm(const GemmArgs<T>& whole) {
  std::vector<T> storage;
  for_each_block(whole, kCopyBlockSize, [&](GemmArgs<T> block) {
    if (block.b.column_stride != 1) block.b = contiguous_copy(block.b, storage);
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
bool suits_openblas(const GemmArgs<T>& args) {
  const auto& [a, b, c, accumulate] = args;
  if (a.rows == 1 || b.columns == 1) return false;
  if (a.column_stride != 1 && a.rows * a.columns >= kLargeOperand / 4) return true;
  return a.rows <= kFewRows && b.rows * b.columns >= kLargeOperand;
}

template <class T>
bool has_blas_layout(const Matrix<const T>& matrix) {
  return BlasOperand<T>(matrix).leading_dimension != 0;
}

template <class T>
void library_gemm(void (*library)(const GemmArgs<T>&), const GemmArgs<T>& whole) {
  std::vector<T> a_storage;
  std::vector<T> b_storage;
  const bool direct = has_blas_layout(whole.a) && has_blas_layout(whole.b);
  for_each_block(whole, direct ? kMaxLibraryDimension : kCopyBlockSize, [&](GemmArgs<T> block) {
    if (!has_blas_layout(block.a)) block.a = contiguous_copy(block.a, a_storage);
    if (!has_blas_layout(block.b)) block.b = contiguous_copy(block.b, b_storage);
    // If the row stride of c exceeds 32 bits, its rows go one at a time.
    const int64_t step = block.c.leading_dimension() != 0 ? block.c.rows : 1;
    for (int64_t i = 0; i < block.c.rows; i += step) {
      library({block.a.row_range(i, step), block.b, block.c.row_range(i, step), block.accumulate});
    }
  });
}

template <class T>
void default_gemm(const GemmArgs<T>& whole) {
  library_gemm(openblas::gemm<T>, whole);
}

// Tries each way to factor the threads into a grid over m, n and k, and takes the cheapest.
Share choose_share(int64_t m, int64_t n, int64_t k, int threads) {
  // In multiplications: to read an element of a or b, to add an element of c to another thread's,
  // and to start the threads again for that.
  constexpr double kRead = 16;
  constexpr double kMerge = 64;
  constexpr double kRestart = 8.0 * kGrainSize;
  const auto cut = [](int64_t length, int parts) {
    return std::min(length, ceil_div(ceil_div(length, kSplitMultiple), parts) * kSplitMultiple);
  };
  Share best = {m, n, k};
  double least = std::numeric_limits<double>::infinity();
  for (int k_parts = 1; k_parts <= threads; ++k_parts) {
    if (threads % k_parts != 0) continue;
    const int grid = threads / k_parts;
    for (int n_parts = 1; n_parts <= grid; ++n_parts) {
      if (grid % n_parts != 0) continue;
      const Share share = {cut(m, grid / n_parts), cut(n, n_parts), cut(k, k_parts)};
      const auto area = static_cast<double>(share.rows * share.columns);
      const double cost = ((area + (kRead * (share.rows + share.columns))) * share.depth) +
                          (k_parts > 1 ? (kMerge * area) + kRestart : 0);
      if (cost < least) {
        least = cost;
        best = share;
      }
    }
  }
  return best;
}

}  // namespace

template <class T>
void gemm(const GemmArgs<T>& args) {
  const Matrix<T>& c = args.c;
  if (c.rows * c.columns <= kTinyGemm / args.a.columns) return tiny_gemm(args);
  void (*serial_gemm)(const GemmArgs<T>&) = [](const GemmArgs<T>& part) { default_gemm(part); };
  if constexpr (onednn::kEnabled && std::same_as<T, float>) {
    if (!suits_openblas(args)) {
      serial_gemm = [](const GemmArgs<T>& part) { library_gemm(onednn::gemm, part); };
    }
  }
  // Even one row or column has to read all of the other operand.
  const int64_t cost = gemm_cost(c.rows + 1, c.columns + 1, args.a.columns);
  const int64_t threads = std::min<int64_t>(available_threads(), cost / kGrainSize);
  if (threads < 2) return serial_gemm(args);
  const Share share = choose_share(c.rows, c.columns, args.a.columns, static_cast<int>(threads));
  parallel_gemm(args, share, serial_gemm);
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
