// Each kernel copies its matrices to column-major scratch, calls cuSOLVER on each in turn, and
// copies the results back. cuSOLVER writes each matrix's info itself.
//
// solve and qr do not check for Inf and NaN: their contracts let those propagate, and their
// routines take a fixed number of steps, so they cannot hang.
#include <ferrule/kernels/factorization_kernel.h>
#include <ferrule/kernels/solve_kernel.h>

#include "funcs/cusolver.h"
#include "funcs/launch.h"

using namespace ferrule::cuda;

namespace {

constexpr cublasFillMode_t kLower = CUBLAS_FILL_MODE_LOWER;

Address info_of(const FrCall& call, int64_t matrix) {
  return output_slice(*call.outputs[0], matrix);
}

// The lower triangles of the first input, with non-finite matrices replaced.
MatrixBatch hermitian_input(const FrCall& call) {
  MatrixBatch a(call, *call.inputs[0]);
  a.keep_triangle(MatrixBatch::Triangle::kLower);
  a.replace_non_finite(true);
  return a;
}

// gesvd takes no wide matrix, and transposing a = u s vh gives a^T = vh^T s u^T.
void tall_svd(const FrCall& call, const FrTensor& input, const std::vector<View>& vectors) {
  MatrixBatch a(call, input);
  a.replace_non_finite(false);
  const int m = a.rows, n = a.columns;
  const bool complete = attrs_of<FrSvdAttrs>(call).complete != 0;
  const signed char job = vectors.empty() ? 'N' : complete ? 'A' : 'S';
  const MatrixBatch u(call, m, vectors.empty() ? 0 : complete ? m : n);
  const MatrixBatch vh(call, n, vectors.empty() ? 0 : n);
  with_routines(call, [&](const auto& routines, cusolverDnHandle_t handle) {
    int size = 0;
    check(routines.gesvd_size(handle, m, n, &size));
    const Address work = scratch_elements(call, size), unconverged = scratch_elements(call, n);
    for (int64_t i = 0; i < a.count; ++i) {
      check(routines.gesvd(handle, job, job, m, n, a[i], m, output_slice(*call.outputs[1], i, n),
                           u[i], m, vh[i], n, work, size, unconverged, info_of(call, i)));
    }
  });
  a.mark_not_finite(*call.outputs[0]);
  if (vectors.empty()) return;
  u.write(vectors[0].tensor());
  vh.write(vectors[1].tensor());
}

}  // namespace

CUDA_KERNEL(solve) {
  const MatrixBatch a(call, *call.inputs[0]), b(call, *call.inputs[1]);
  const int n = a.rows;
  with_routines(call, [&](const auto& routines, cusolverDnHandle_t handle) {
    int size = 0;
    check(routines.getrf_size(handle, n, n, a[0], n, &size));
    const Address work = scratch_elements(call, size), pivots = scratch_elements(call, n),
                  unused = scratch_elements(call, 1);
    for (int64_t i = 0; i < a.count; ++i) {
      check(routines.getrf(handle, n, n, a[i], n, work, pivots, info_of(call, i)));
      check(routines.getrs(handle, CUBLAS_OP_N, n, b.columns, a[i], n, pivots, b[i], n, unused));
    }
  });
  b.write(*call.outputs[1]);
}

CUDA_KERNEL(cholesky) {
  const MatrixBatch a = hermitian_input(call);
  const int n = a.rows;
  with_routines(call, [&](const auto& routines, cusolverDnHandle_t handle) {
    int size = 0;
    check(routines.potrf_size(handle, kLower, n, a[0], n, &size));
    const Address work = scratch_elements(call, size);
    for (int64_t i = 0; i < a.count; ++i) {
      check(routines.potrf(handle, kLower, n, a[i], n, work, size, info_of(call, i)));
    }
  });
  a.keep_triangle(MatrixBatch::Triangle::kLower);  // potrf may use the other one as workspace.
  a.mark_not_finite(*call.outputs[0]);
  a.write(*call.outputs[1]);
}

CUDA_KERNEL(qr) {
  const FrTensor& input = *call.inputs[0];
  const int m = input.shape[input.rank - 2], n = input.shape[input.rank - 1], k = std::min(m, n);
  const int c = attrs_of<FrQrAttrs>(call).complete != 0 ? m : k;
  const MatrixBatch q(call, m, std::max(n, c));
  const MatrixBatch r(call, c, n);
  const MatrixBatch factors(call, k, 1);
  q.read(input);
  with_routines(call, [&](const auto& routines, cusolverDnHandle_t handle) {
    int size = 0, size_for_q = 0;
    check(routines.geqrf_size(handle, m, n, q[0], m, &size));
    check(routines.orgqr_size(handle, m, c, k, q[0], m, factors[0], &size_for_q));
    size = std::max(size, size_for_q);
    const Address work = scratch_elements(call, size);
    for (int64_t i = 0; i < q.count; ++i) {
      check(routines.geqrf(handle, m, n, q[i], m, factors[i], work, size, info_of(call, i)));
    }
    q.write(r.tensor());
    for (int64_t i = 0; i < q.count; ++i) {
      check(routines.orgqr(handle, m, c, k, q[i], m, factors[i], work, size, info_of(call, i)));
    }
  });
  r.keep_triangle(MatrixBatch::Triangle::kUpper);
  q.write(*call.outputs[1]);
  r.write(*call.outputs[2]);
}

CUDA_KERNEL(svd) {
  const View input(*call.inputs[0]);
  const bool is_wide = input.shape.end()[-2] < input.shape.back();
  std::vector<View> vectors;
  if (attrs_of<FrSvdAttrs>(call).vectors != 0) {
    const View u(*call.outputs[2]), vh(*call.outputs[3]);
    vectors = is_wide ? std::vector{vh.transposed(), u.transposed()} : std::vector{u, vh};
  }
  tall_svd(call, (is_wide ? input.transposed() : input).tensor(), vectors);
}

CUDA_KERNEL(eigh) {
  const MatrixBatch a = hermitian_input(call);
  const int n = a.rows;
  const FrTensor& values = *call.outputs[1];
  const bool has_vectors = attrs_of<FrEigAttrs>(call).vectors != 0;
  const auto job = has_vectors ? CUSOLVER_EIG_MODE_VECTOR : CUSOLVER_EIG_MODE_NOVECTOR;
  with_routines(call, [&](const auto& routines, cusolverDnHandle_t handle) {
    int size = 0;
    check(routines.syevd_size(handle, job, kLower, n, a[0], n, output_slice(values, 0), &size));
    const Address work = scratch_elements(call, size);
    for (int64_t i = 0; i < a.count; ++i) {
      check(routines.syevd(handle, job, kLower, n, a[i], n, output_slice(values, i, n), work, size,
                           info_of(call, i)));
    }
  });
  a.mark_not_finite(*call.outputs[0]);
  if (has_vectors) a.write(*call.outputs[2]);
}

FR_REGISTER_KERNELS(linalg, registry) {
  FR_ADD_KERNEL_IF(registry, solve, kSolvable, FR_STRIDED_INPUTS, cusolver_supports);
  FR_ADD_KERNEL_IF(registry, cholesky, kSolvable, FR_STRIDED_INPUTS, cusolver_supports);
  FR_ADD_KERNEL_IF(registry, qr, kSolvable, FR_STRIDED_INPUTS, cusolver_supports);
  FR_ADD_KERNEL_IF(registry, svd, kSolvable, FR_STRIDED_INPUTS, cusolver_supports);
  FR_ADD_KERNEL_IF(registry, eigh, kSolvable, FR_STRIDED_INPUTS, cusolver_supports);
}
