#include <ferrule/kernels/factorization_kernel.h>

#include <cmath>
#include <numeric>
#include <utility>

#include "funcs/base/dtypes.h"
#include "funcs/base/tensor.h"
#include "funcs/blas/batched_matrix.h"
#include "funcs/blas/lapack.h"

namespace ferrule::cpu {
namespace {

using lapack::ComplexOf;
using lapack::RealOf;

enum class Part { kWhole, kLowerTriangle };

// Copies a matrix for a routine that may hang, print or exit on Inf or NaN. False if it has any.
template <class T>
bool load_finite(const Matrix<T>& to, const Matrix<const T>& from, Part part) {
  copy_matrix(to, from);
  int not_finite = 0;
  for (int64_t column = 0; column < to.columns; ++column) {
    const T* elements = &to(0, column);
    for (int64_t row = part == Part::kWhole ? 0 : column; row < to.rows; ++row) {
      not_finite |= !std::isfinite(std::real(elements[row]));
      not_finite |= !std::isfinite(std::imag(elements[row]));
    }
  }
  return not_finite == 0;
}

template <class T>
void zero_below_diagonal(const Matrix<T>& matrix) {
  for (int64_t row = 1; row < matrix.rows; ++row) {
    for (int64_t column = 0; column < std::min(row, matrix.columns); ++column) {
      matrix(row, column) = 0;
    }
  }
}

template <class T>
Matrix<T> output_matrix(const FrCall& call, int output, int64_t index) {
  return BatchedMatrix<T>(*call.outputs[output])[index];
}

template <class T>
T* output_vector(const FrCall& call, int output, int64_t index) {
  const FrTensor& tensor = *call.outputs[output];
  return data<T>(tensor) + (index * tensor.shape[tensor.rank - 1]);
}

template <class T>
void lu(const FrCall& call, const BatchedMatrix<const T>& a, const RunTask& run) {
  lapack::Lu<T> solver(a.rows, a.columns);
  run([&](int64_t index) {
    copy_matrix(solver.a.view(), a[index]);
    solver.factor();
    copy_matrix(output_matrix<T>(call, 1, index), solver.a.view());

    auto* rows = output_vector<int64_t>(call, 2, index);
    std::iota(rows, rows + a.rows, 0);
    RealOf<T> parity = 1;
    for (int64_t row = 0; row < std::min(a.rows, a.columns); ++row) {
      const int64_t other = solver.pivots.get()[row] - 1;
      if (other == row) continue;
      std::swap(rows[row], rows[other]);
      parity = -parity;
    }
    data<T>(*call.outputs[3])[index] = parity;
    return 0;
  });
}

template <class T>
void cholesky(const FrCall& call, const BatchedMatrix<const T>& a, const RunTask& run) {
  lapack::ColumnMajorMatrix<T> factor(a.rows, a.rows);
  run([&](int64_t index) {
    if (!load_finite(factor.view(), a[index], Part::kLowerTriangle)) return FR_INFO_NOT_FINITE;
    const int32_t info = lapack::cholesky(factor);
    zero_below_diagonal(factor.view().transposed());
    copy_matrix(output_matrix<T>(call, 1, index), factor.view());
    return info;
  });
}

template <class T>
void qr(const FrCall& call, const BatchedMatrix<const T>& a, const RunTask& run) {
  const BatchedMatrix<T> q(*call.outputs[1]);
  const BatchedMatrix<T> r(*call.outputs[2]);
  lapack::Qr<T> solver(a.rows, a.columns, q.columns);
  run([&](int64_t index) {
    copy_matrix(solver.a.view().column_range(0, a.columns), a[index]);
    solver.factor();
    copy_matrix(r[index], solver.a.view());
    zero_below_diagonal(r[index]);
    solver.form_q();
    copy_matrix(q[index], solver.a.view());
    return 0;
  });
}

template <class T>
void svd(const FrCall& call, const BatchedMatrix<const T>& a, const RunTask& run) {
  using enum lapack::SvdVectors;
  const auto& attrs = attrs_of<FrSvdAttrs>(call);
  const auto extent = attrs.complete != 0 ? kComplete : kReduced;
  lapack::Svd<T> solver(a.rows, a.columns, attrs.vectors != 0 ? extent : kNone);
  run([&](int64_t index) {
    if (!load_finite(solver.a.view(), a[index], Part::kWhole)) return FR_INFO_NOT_FINITE;
    const int32_t info = solver.factor(output_vector<RealOf<T>>(call, 1, index));
    if (attrs.vectors != 0) {
      copy_matrix(output_matrix<T>(call, 2, index), solver.u.view());
      copy_matrix(output_matrix<T>(call, 3, index), solver.vh.view());
    }
    return info;
  });
}

template <class T>
void eigh(const FrCall& call, const BatchedMatrix<const T>& a, const RunTask& run) {
  const bool with_vectors = attrs_of<FrEigAttrs>(call).vectors != 0;
  lapack::Eigh<T> solver(a.rows, with_vectors);
  run([&](int64_t index) {
    if (!load_finite(solver.a.view(), a[index], Part::kLowerTriangle)) return FR_INFO_NOT_FINITE;
    const int32_t info = solver.factor(output_vector<RealOf<T>>(call, 1, index));
    if (with_vectors) copy_matrix(output_matrix<T>(call, 2, index), solver.a.view());
    return info;
  });
}

// Undoes the packing that lapack::Eig describes.
template <class T>
void unpack_vectors(const Matrix<ComplexOf<T>>& to, const Matrix<T>& from,
                    const ComplexOf<T>* values) {
  for (int64_t row = 0; row < to.rows; ++row) {
    for (int64_t column = 0; column < to.columns; ++column) {
      to(row, column) = from(row, column);
      if constexpr (Real<T>) {
        if (values[column].imag() == 0 || column + 1 == to.columns) continue;
        to(row, column).imag(from(row, column + 1));
        to(row, column + 1) = std::conj(to(row, column));
        ++column;
      }
    }
  }
}

template <class T>
void eig(const FrCall& call, const BatchedMatrix<const T>& a, const RunTask& run) {
  const bool with_vectors = attrs_of<FrEigAttrs>(call).vectors != 0;
  lapack::Eig<T> solver(a.rows, with_vectors);
  run([&](int64_t index) {
    if (!load_finite(solver.a.view(), a[index], Part::kWhole)) return FR_INFO_NOT_FINITE;
    auto* values = output_vector<ComplexOf<T>>(call, 1, index);
    const int32_t info = solver.factor(values);
    if (with_vectors && info == 0) {
      unpack_vectors(output_matrix<ComplexOf<T>>(call, 2, index), solver.vectors.view(), values);
    }
    return info;
  });
}

}  // namespace

CPU_MATRIX_KERNEL(lu)
CPU_MATRIX_KERNEL(cholesky)
CPU_MATRIX_KERNEL(qr)
CPU_MATRIX_KERNEL(svd)
CPU_MATRIX_KERNEL(eigh)
CPU_MATRIX_KERNEL(eig)

FR_REGISTER_KERNELS(factorization, registry) {
  FR_ADD_KERNEL(registry, lu, Floats::dtypes(), FR_STRIDED_INPUTS);
  FR_ADD_KERNEL(registry, cholesky, Floats::dtypes(), FR_STRIDED_INPUTS);
  FR_ADD_KERNEL(registry, qr, Floats::dtypes(), FR_STRIDED_INPUTS);
  FR_ADD_KERNEL(registry, svd, Floats::dtypes(), FR_STRIDED_INPUTS);
  FR_ADD_KERNEL(registry, eigh, Floats::dtypes(), FR_STRIDED_INPUTS);
  FR_ADD_KERNEL(registry, eig, Floats::dtypes(), FR_STRIDED_INPUTS);
}

}  // namespace ferrule::cpu
