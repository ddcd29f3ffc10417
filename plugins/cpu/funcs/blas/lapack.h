// Typed wrappers of LAPACK, for a real or complex T. Each struct holds the buffers for one shape:
// it rejects sizes beyond LAPACK's 32-bit integers before it allocates. One thread can reuse it for
// many matrices. Functions that return an Int return LAPACK's info.
#pragma once

#include <cstdint>
#include <memory>

#include "funcs/base/dtypes.h"
#include "funcs/base/matrix.h"

namespace ferrule::cpu::lapack {

using Int = int32_t;

template <class T>
using RealOf = decltype(std::real(T{}));
template <class T>
using ComplexOf = std::complex<RealOf<T>>;

// Throws if a count of elements does not fit in an Int. `what` says what it counts.
Int checked_size(double count, const char* what);

// An array that, unlike a std::vector, is left uninitialized.
template <class T>
class Buffer {
 public:
  Buffer() = default;
  explicit Buffer(int64_t count)
      : bytes_(std::make_unique_for_overwrite<std::byte[]>(count * sizeof(T))) {}
  [[nodiscard]] T* get() const { return reinterpret_cast<T*>(bytes_.get()); }

 private:
  std::unique_ptr<std::byte[]> bytes_;
};

// A matrix in LAPACK's layout: column-major and contiguous.
template <class T>
struct ColumnMajorMatrix {
  ColumnMajorMatrix(int64_t row_count, int64_t column_count)
      : rows(checked_size(row_count, "a side of the matrix")),
        columns(checked_size(column_count, "a side of the matrix")),
        elements(row_count * column_count) {}

  [[nodiscard]] Matrix<T> view() const { return {elements.get(), rows, columns, 1, rows}; }

  Int rows;
  Int columns;
  Buffer<T> elements;
};

// The sizes of a routine's work arrays.
struct WorkSizes {
  Int main = 1;
  Int reals = 1;
  Int integers = 1;
};

template <class T>
struct WorkArrays {
  // Allocates the minimum that the routine accepts.
  explicit WorkArrays(const WorkSizes& minimum)
      : sizes(minimum), main(minimum.main), reals(minimum.reals), integers(minimum.integers) {}

  // LAPACK's workspace query: grows `main` to the size that `query(work, -1)` writes to work[0].
  template <class Query>
  void grow_to_optimal(const Query& query);

  WorkSizes sizes;
  Buffer<T> main;
  Buffer<RealOf<T>> reals;
  Buffer<Int> integers;
};

// a = P L U, in place.
template <class T>
struct Lu {
  // Throws if there is no LAPACK to do this.
  static void require();

  Lu(int64_t rows, int64_t columns) : a(rows, columns), pivots(std::min(rows, columns)) {}
  Int factor();
  void solve(ColumnMajorMatrix<T>& b) const;
  // Solves into a contiguous row-major x, which saves transposing b and x.
  void solve_rows(const Matrix<const T>& b, const Matrix<T>& x) const;

  ColumnMajorMatrix<T> a;
  Buffer<Int> pivots;  // Row i was exchanged with row pivots[i] - 1.
};

// Replaces the lower triangle with its factor.
template <class T>
Int cholesky(ColumnMajorMatrix<T>& a);

// Replaces b with the solution.
template <class T>
void solve_triangular(const ColumnMajorMatrix<T>& a, ColumnMajorMatrix<T>& b, bool upper,
                      bool unit_diagonal);

// The matrix goes in the first `columns` columns of a.
template <class T>
struct Qr {
  Qr(int64_t rows, int64_t column_count, int64_t q_column_count);
  void factor();  // Leaves R in the upper triangle.
  void form_q();  // Then leaves Q in the first `q_columns` columns.

  Int columns;
  Int q_columns;
  WorkArrays<T> work;
  ColumnMajorMatrix<T> a;
  Buffer<T> reflectors;
};

enum class SvdVectors : char { kNone = 'N', kReduced = 'S', kComplete = 'A' };

// Destroys a, which must be finite.
template <class T>
struct Svd {
  Svd(int64_t rows, int64_t columns, SvdVectors wanted);
  Int factor(RealOf<T>* values);

  SvdVectors vectors;
  WorkArrays<T> work;
  ColumnMajorMatrix<T> a;
  ColumnMajorMatrix<T> u;
  ColumnMajorMatrix<T> vh;
};

// Reads the lower triangle of a, which must be finite, and leaves any vectors in a.
template <class T>
struct Eigh {
  Eigh(int64_t side, bool with_vectors);
  Int factor(RealOf<T>* values);

  char job;
  WorkArrays<T> work;
  ColumnMajorMatrix<T> a;
};

// Destroys a, which must be finite. If T is real, each conjugate pair of eigenvalues (positive
// imaginary part first) has two columns of `vectors`: the real and imaginary parts of the first
// one's eigenvector.
template <class T>
struct Eig {
  Eig(int64_t side, bool with_vectors);
  Int factor(ComplexOf<T>* values);

  char job;
  WorkArrays<T> work;
  ColumnMajorMatrix<T> a;
  ColumnMajorMatrix<T> vectors;
};

}  // namespace ferrule::cpu::lapack
