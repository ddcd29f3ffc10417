// Matrix products.
#pragma once

#include <ferrule/kernels/fused_kernel.h>
#include <ferrule/kernels/matmul_kernel.h>

#include <algorithm>
#include <initializer_list>

#include "ops/infer.h"
#include "ops/row.h"

namespace ferrule::ops {

// A shape, seen as (batch..., rows, columns).
template <class Dim>
struct MatrixShape {
  explicit MatrixShape(const BasicDims<Dim>& shape) {
    FR_CHECK(shape.size() >= 2, kArgument, "takes matrices, not shape ", shape);
    batch = BasicDims<Dim>(shape.begin(), shape.end() - 2);
    rows = shape[shape.size() - 2];
    columns = shape.back();
  }

  // The batch axes, followed by these.
  BasicDims<Dim> batched(std::initializer_list<Dim> lengths) const {
    BasicDims<Dim> shape = batch;
    for (const Dim& length : lengths) shape.push_back(length);
    return shape;
  }

  Dim shorter_side() const { return std::min(rows, columns); }

  BasicDims<Dim> batch;
  Dim rows;
  Dim columns;
};

// Casts the two inputs, broadcasts their batch axes, and returns the shape of their product.
auto broadcast_matmul_batch(auto& ctx, DType a_dtype, DType b_dtype) {
  const auto& a = ctx.input(0).shape;
  const auto& b = ctx.input(1).shape;
  FR_CHECK(a.size() >= 2 && b.size() >= 2, kArgument, "takes matrices, not shapes ", a, " and ", b);
  MatrixShape left(a);
  const MatrixShape right(b);
  FR_CHECK(left.columns == right.rows, kArgument, "a has ", left.columns, " columns but b has ",
           right.rows, " rows (a is ", a, ", b is ", b, ')');
  const auto batch = broadcast_shapes(left.batch, right.batch);
  FR_CHECK(batch, kArgument, "the leading axes of ", a, " and ", b, " do not broadcast");
  left.batch = *batch;

  ctx.convert_input(0, a_dtype, left.batched({left.rows, left.columns}));
  ctx.convert_input(1, b_dtype, left.batched({right.rows, right.columns}));
  return left.batched({left.rows, right.columns});
}

// The same, with the inputs promoted to one dtype.
auto broadcast_matmul_inputs(auto& ctx, const DTypeConstraint& constraint) {
  set_promoted_dtype(ctx, constraint);
  return broadcast_matmul_batch(ctx, ctx.dtype, ctx.dtype);
}

void infer_matmul(auto& ctx) {
  const auto shape = broadcast_matmul_inputs(ctx, kNumber);
  ctx.value_if_empty = 0;
  ctx.add_output(shape, ctx.dtype);
}

void infer_fused_matmul(auto& ctx) {
  const auto& a = ctx.input(0);
  const auto& b = ctx.input(1);
  FR_CHECK(a.rank() == 2 && b.rank() == 2 && a.shape[1] == b.shape[0] && b.shape[0] > 0, kArgument,
           "takes (M, K) and (K, N), where K is not 0, not shapes ", a.shape, " and ", b.shape);
  check_vector(ctx.optional_input(2), "bias", b.shape[1], "columns");
  promote_inputs(ctx, kRealFloat);
  ctx.add_output({a.shape[0], b.shape[1]}, ctx.dtype);
  check_epilogue(ctx, attrs_of<FrFusedMatmulAttrs>(ctx).activation);
}

inline constexpr std::array kFusedMatmulFields{FIELD(FrFusedMatmulAttrs, activation)};

template <class T>
constexpr auto kMatmulOps = std::to_array<Row<T>>({
    {PRIMITIVE(matmul), "a, b -> out", infer_matmul, kContraction},
    {OP(fused_matmul), "a, b, bias?, residual? -> out", infer_fused_matmul, kContraction,
     kFusedMatmulFields},
});

}  // namespace ferrule::ops
