// The typed face of LAPACK, for a real or complex T. An object plans the work for one shape: it
// refuses sizes beyond LAPACK's 32-bit integers, and only then allocates. It can be used for many
// matrices in turn, by one thread. Functions that return an Int return LAPACK's info.
#pragma once

#include <cstdint>
#include <memory>

#include "funcs/dtypes.h"
#include "funcs/matrix.h"

namespace ferrule::cpu::lapack {

using Int = int32_t;

template <class T>
using RealOf = decltype(std::real(T{}));
template <class T>
using ComplexOf = std::complex<RealOf<T>>;

// Throws if a count of elements does not fit in an Int. `what` says what it counts.
Int checked_size(double count, const char* what);

// Memory that is left uninitialized, as std::vector's is not.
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

// A matrix in LAPACK's layout: column-major, without gaps.
template <class T>
struct Columns {
  Columns(int64_t row_count, int64_t column_count)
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
struct Workspace {
  // Allocates the least that the routine takes.
  explicit Workspace(const WorkSizes& least)
      : sizes(least), main(least.main), reals(least.reals), integers(least.integers) {}

  // Grows `main` to the size that `query(work, -1)` writes in its first element.
  template <class Query>
  void grow(const Query& query);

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
  void solve(Columns<T>& b) const;
  // The same into an x that is row-major without gaps, which spares transposing b and x.
  void solve_rows(const Matrix<const T>& b, const Matrix<T>& x) const;

  Columns<T> a;
  Buffer<Int> pivots;  // Row i was exchanged with row pivots[i] - 1.
};

// Replaces the lower triangle with its factor.
template <class T>
Int cholesky(Columns<T>& a);

// Replaces b with the solution.
template <class T>
void solve_triangular(const Columns<T>& a, Columns<T>& b, bool upper, bool unit_diagonal);

// The matrix goes in the first `columns` columns of a.
template <class T>
struct Qr {
  Qr(int64_t rows, int64_t column_count, int64_t q_column_count);
  void factor();  // Leaves R in the upper triangle.
  void form_q();  // Then leaves Q in the first `q_columns` columns.

  Int columns;
  Int q_columns;
  Workspace<T> work;
  Columns<T> a;
  Buffer<T> reflectors;
};

enum class SvdVectors : char { kNone = 'N', kReduced = 'S', kComplete = 'A' };

// Destroys a, which must be finite.
template <class T>
struct Svd {
  Svd(int64_t rows, int64_t columns, SvdVectors wanted);
  Int factor(RealOf<T>* values);

  SvdVectors vectors;
  Workspace<T> work;
  Columns<T> a;
  Columns<T> u;
  Columns<T> vh;
};

// Reads the lower triangle of a, which must be finite, and leaves any vectors in a.
template <class T>
struct Eigh {
  Eigh(int64_t side, bool with_vectors);
  Int factor(RealOf<T>* values);

  char job;
  Workspace<T> work;
  Columns<T> a;
};

// Destroys a, which must be finite. If T is real, each conjugate pair of values, the one above the
// real axis first, has two columns of `vectors`: the real and imaginary parts of the first's.
template <class T>
struct Eig {
  Eig(int64_t side, bool with_vectors);
  Int factor(ComplexOf<T>* values);

  char job;
  Workspace<T> work;
  Columns<T> a;
  Columns<T> vectors;
};

}  // namespace ferrule::cpu::lapack
