#include <ferrule/kernels/solve_kernel.h>

#include <array>
#include <cmath>
#include <utility>

#include "funcs/base/dtypes.h"
#include "funcs/base/tensor.h"
#include "funcs/blas/batched_matrix.h"
#include "funcs/blas/lapack.h"

namespace ferrule::cpu {
namespace {

// LAPACK's measure for choosing a pivot.
template <class T>
auto magnitude(const T& value) {
  if constexpr (Complex<T>) {
    return std::abs(value.real()) + std::abs(value.imag());
  } else {
    return std::abs(value);
  }
}

// LU with partial pivoting, for matrices so small that LAPACK's call overhead would dominate.
template <class T, int N>
class TinyLu {
 public:
  int32_t factor(const Matrix<const T>& a) {
    for (int row = 0; row < N; ++row) {
      rows_[row] = row;
      for (int column = 0; column < N; ++column) lu_[row][column] = a(row, column);
    }
    for (int step = 0; step < N; ++step) {
      int pivot = step;
      for (int row = step + 1; row < N; ++row) {
        // A NaN is chosen too, so that it propagates and is not reported as a zero pivot.
        if (!(magnitude(lu_[row][step]) <= magnitude(lu_[pivot][step]))) pivot = row;
      }
      if (lu_[pivot][step] == T{0}) return step + 1;
      std::swap(lu_[step], lu_[pivot]);
      std::swap(rows_[step], rows_[pivot]);
      for (int row = step + 1; row < N; ++row) {
        const T factor = lu_[row][step] /= lu_[step][step];
        for (int column = step + 1; column < N; ++column) {
          lu_[row][column] -= factor * lu_[step][column];
        }
      }
    }
    return 0;
  }

  void solve(const Matrix<const T>& b, const Matrix<T>& x) const {
    for (int64_t column = 0; column < b.columns; ++column) {
      std::array<T, N> y;
      for (int row = 0; row < N; ++row) {
        y[row] = b(rows_[row], column);
        for (int known = 0; known < row; ++known) y[row] -= lu_[row][known] * y[known];
      }
      for (int row = N - 1; row >= 0; --row) {
        for (int known = row + 1; known < N; ++known) y[row] -= lu_[row][known] * y[known];
        x(row, column) = y[row] /= lu_[row][row];
      }
    }
  }

 private:
  std::array<std::array<T, N>, N> lu_;
  std::array<int, N> rows_;
};

template <class T, int N>
void solve_tiny(const BatchedMatrix<const T>& a, const BatchedMatrix<const T>& b,
                const BatchedMatrix<T>& x, const RunTask& run) {
  run([&](int64_t index) {
    TinyLu<T, N> lu;
    const int32_t info = lu.factor(a[index]);
    if (info == 0) lu.solve(b[index], x[index]);
    return info;
  });
}

template <class T>
void solve(const FrCall& call, const BatchedMatrix<const T>& a, const RunTask& run) {
  const BatchedMatrix<const T> b(*call.inputs[1]);
  const BatchedMatrix<T> x(*call.outputs[1]);
  lapack::Lu<T>::require();  // So that a bad FERRULE_LAPACK shows at every size.
  switch (a.rows) {
    case 2: return solve_tiny<T, 2>(a, b, x, run);
    case 3: return solve_tiny<T, 3>(a, b, x, run);
    case 4: return solve_tiny<T, 4>(a, b, x, run);
    default: break;
  }

  constexpr int64_t kManyRightHandSides = 32;
  const bool by_rows = b.columns >= kManyRightHandSides;
  lapack::ColumnMajorMatrix<T> solution(b.rows, by_rows ? 0 : b.columns);
  lapack::Lu<T> solver(a.rows, a.rows);
  run([&](int64_t index) {
    copy_matrix(solver.a.view(), a[index]);
    if (const int32_t info = solver.factor()) return info;
    if (by_rows) {
      solver.solve_rows(b[index], x[index]);
    } else {
      copy_matrix(solution.view(), b[index]);
      solver.solve(solution);
      copy_matrix(x[index], solution.view());
    }
    return 0;
  });
}

template <class T>
void solve_triangular(const FrCall& call, const BatchedMatrix<const T>& a, const RunTask& run) {
  const auto& attrs = attrs_of<FrSolveTriangularAttrs>(call);
  const BatchedMatrix<const T> b(*call.inputs[1]);
  const BatchedMatrix<T> x(*call.outputs[1]);
  lapack::ColumnMajorMatrix<T> solution(b.rows, b.columns);
  const lapack::ColumnMajorMatrix<T> triangle(a.rows, a.rows);
  run([&](int64_t index) {
    copy_matrix(triangle.view(), a[index]);
    for (int32_t row = 0; attrs.unit_diagonal == 0 && row < triangle.rows; ++row) {
      if (triangle.view()(row, row) == T{0}) return row + 1;
    }
    copy_matrix(solution.view(), b[index]);
    lapack::solve_triangular(triangle, solution, attrs.upper != 0, attrs.unit_diagonal != 0);
    copy_matrix(x[index], solution.view());
    return 0;
  });
}

}  // namespace

CPU_MATRIX_KERNEL(solve)
CPU_MATRIX_KERNEL(solve_triangular)

FR_REGISTER_KERNELS(solve, registry) {
  FR_ADD_KERNEL(registry, solve, Floats::dtypes(), FR_STRIDED_INPUTS);
  FR_ADD_KERNEL(registry, solve_triangular, Floats::dtypes(), FR_STRIDED_INPUTS);
}

}  // namespace ferrule::cpu
