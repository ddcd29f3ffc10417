// Linear solvers and matrix factorizations, over a batch of matrices.
#pragma once

#include <ferrule/kernels/factorization_kernel.h>
#include <ferrule/kernels/solve_kernel.h>

#include "ops/matmul.h"

namespace ferrule::ops {

void check_square(const auto& a) {
  const MatrixShape matrix(a.shape);
  FR_CHECK(matrix.rows == matrix.columns, kArgument, "takes square matrices, not shape ", a.shape);
}

// For empty matrices only this first output is set; the front end fills in the others.
void add_info_output(auto& ctx, const auto& matrix) {
  check_not_half(ctx.dtype);
  ctx.value_if_empty = 0;
  ctx.add_output(matrix.batch, DType::kInt32);
}

void infer_solve(auto& ctx) {
  check_square(ctx.input(0));
  const auto shape = broadcast_matmul_inputs(ctx, kAsFloat);
  add_info_output(ctx, MatrixShape(shape));
  ctx.add_output(shape, ctx.dtype);
}

// Promotes the input, adds the `info` output, and returns the input's MatrixShape.
auto begin_factorization(auto& ctx) {
  MatrixShape a(ctx.input(0).shape);
  promote_inputs(ctx, kAsFloat);
  add_info_output(ctx, a);
  return a;
}

void infer_lu(auto& ctx) {
  const auto a = begin_factorization(ctx);
  ctx.add_output(a.batched({a.rows, a.columns}), ctx.dtype);
  ctx.add_output(a.batched({a.rows}), DType::kInt64);
  ctx.add_output(a.batch, ctx.dtype);
}

void infer_cholesky(auto& ctx) {
  check_square(ctx.input(0));
  const auto a = begin_factorization(ctx);
  ctx.add_output(a.batched({a.rows, a.rows}), ctx.dtype);
}

void infer_qr(auto& ctx) {
  const auto a = begin_factorization(ctx);
  const auto inner = attrs_of<FrQrAttrs>(ctx).complete != 0 ? a.rows : a.shorter_side();
  ctx.add_output(a.batched({a.rows, inner}), ctx.dtype);
  ctx.add_output(a.batched({inner, a.columns}), ctx.dtype);
}

void infer_svd(auto& ctx) {
  const auto a = begin_factorization(ctx);
  const FrSvdAttrs& attrs = attrs_of<FrSvdAttrs>(ctx);
  const auto k = a.shorter_side();
  ctx.add_output(a.batched({k}), real_dtype(ctx.dtype));
  if (attrs.vectors == 0) return;
  ctx.add_output(a.batched({a.rows, attrs.complete != 0 ? a.rows : k}), ctx.dtype);
  ctx.add_output(a.batched({attrs.complete != 0 ? a.columns : k, a.columns}), ctx.dtype);
}

template <bool kHermitian>
void infer_eig(auto& ctx) {
  check_square(ctx.input(0));
  const auto a = begin_factorization(ctx);
  const DType real = real_dtype(ctx.dtype);
  ctx.add_output(a.batched({a.rows}), kHermitian ? real : complex_dtype(real));
  if (attrs_of<FrEigAttrs>(ctx).vectors == 0) return;
  ctx.add_output(a.batched({a.rows, a.rows}), kHermitian ? ctx.dtype : complex_dtype(real));
}

constexpr Traits lapack_traits(size_t non_unique_outputs) {
  return {
      .returns_info = true, .has_normwise_error = true, .non_unique_outputs = non_unique_outputs};
}

inline constexpr std::array kTriangularFields{FIELD(FrSolveTriangularAttrs, upper),
                                              FIELD(FrSolveTriangularAttrs, unit_diagonal)};
inline constexpr std::array kQrFields{FIELD(FrQrAttrs, complete)};
inline constexpr std::array kSvdFields{FIELD(FrSvdAttrs, vectors), FIELD(FrSvdAttrs, complete)};
inline constexpr std::array kEigFields{FIELD(FrEigAttrs, vectors)};

template <class T>
constexpr auto kLinalgOps = std::to_array<Row<T>>({
    {OP(solve), "a, b -> info, x", infer_solve, lapack_traits(0)},
    {OP(solve_triangular), "a, b -> info, x", infer_solve, lapack_traits(0), kTriangularFields},
    {OP(lu), "a -> info, factors, rows, parity", infer_lu, lapack_traits(3)},
    {OP(cholesky), "a -> info, lower", infer_cholesky, lapack_traits(0)},
    {OP(qr), "a -> info, q, r", infer_qr, lapack_traits(2), kQrFields},
    {OP(svd), "a -> info, s, u?, vh?", infer_svd, lapack_traits(2), kSvdFields},
    {OP(eigh), "a -> info, values, vectors?", infer_eig<true>, lapack_traits(1), kEigFields},
    {OP(eig), "a -> info, values, vectors?", infer_eig<false>, lapack_traits(2), kEigFields},
});

}  // namespace ferrule::ops
