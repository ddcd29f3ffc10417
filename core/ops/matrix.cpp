// Ops on stacks of matrices.
#include <ferrule/kernels/factorization_kernel.h>
#include <ferrule/kernels/fused_kernel.h>
#include <ferrule/kernels/matmul_kernel.h>
#include <ferrule/kernels/solve_kernel.h>

#include <algorithm>

#include "ops/infer.h"

namespace ferrule::ops {
namespace {

// A shape, seen as (..., rows, columns).
struct Stack {
  explicit Stack(const Dims& shape) {
    FR_CHECK(shape.size() >= 2, kArgument, "takes matrices, not shape ", shape);
    batch = Dims(shape.begin(), shape.end() - 2);
    rows = shape[shape.size() - 2];
    columns = shape.back();
  }

  // The shape with these axes in place of the last two.
  Dims of(std::initializer_list<int64_t> lengths) const {
    Dims shape = batch;
    for (const int64_t length : lengths) shape.push_back(length);
    return shape;
  }

  int64_t shorter_side() const { return std::min(rows, columns); }

  Dims batch;
  int64_t rows;
  int64_t columns;
};

void check_square(const Tensor& a) {
  const Stack stack(a.shape);
  FR_CHECK(stack.rows == stack.columns, kArgument, "takes square matrices, not shape ", a.shape);
}

// Promotes and broadcasts the two inputs, and gives the shape of their product.
Dims pair_up(InferContext& op, const Domain& domain) {
  const Dims& a = op.input(0).shape;
  const Dims& b = op.input(1).shape;
  FR_CHECK(a.size() >= 2 && b.size() >= 2, kArgument, "takes matrices, not shapes ", a, " and ", b);
  Stack left(a);
  const Stack right(b);
  FR_CHECK(left.columns == right.rows, kArgument, "a has ", left.columns, " columns but b has ",
           right.rows, " rows (a is ", a, ", b is ", b, ')');
  const std::optional<Dims> batch = broadcast_shapes(left.batch, right.batch);
  FR_CHECK(batch, kArgument, "the leading axes of ", a, " and ", b, " do not broadcast");
  left.batch = *batch;

  promote_inputs(op, domain);
  op.convert(0, op.dtype, left.of({left.rows, left.columns}));
  op.convert(1, op.dtype, left.of({right.rows, right.columns}));
  return left.of({left.rows, right.columns});
}

void matmul(InferContext& op) {
  const Dims shape = pair_up(op, kNumber);
  op.value_if_empty = 0;
  op.returns(shape, op.dtype);
}

void fused_matmul(InferContext& op) {
  const Tensor& a = op.input(0);
  const Tensor& b = op.input(1);
  FR_CHECK(a.rank() == 2 && b.rank() == 2 && a.shape[1] == b.shape[0] && b.shape[0] > 0, kArgument,
           "takes (M, K) and (K, N), where K is not 0, not shapes ", a.shape, " and ", b.shape);
  check_vector(op.optional_input(2), "bias", b.shape[1], "columns");
  unify_inputs(op, kRealFloat);
  op.returns({a.shape[0], b.shape[1]}, op.dtype);
  check_epilogue(op, op.attrs<FrFusedMatmulAttrs>().activation);
}

void attention(InferContext& op) {
  const Stack q(op.input(0).shape);
  const Stack v(op.input(2).shape);
  FR_CHECK(q.columns > 0 && v.rows > 0, kArgument, "takes no empty keys");
  check_shape_of(&op.input(1), "k", q.of({v.rows, q.columns}));
  check_shape_of(&op.input(2), "v", q.of({v.rows, v.columns}));
  check_shape_of(op.optional_input(3), "bias", q.of({q.rows, v.rows}));
  check_shape_of(op.optional_input(4), "keep", q.of({q.rows, v.rows}));
  set_dtype(op, op.input(0).dtype, kRealFloat);
  for (size_t index = 1; index < op.input_count(); ++index) {
    const Tensor* input = op.optional_input(index);
    const DType due = index == 4 ? DType::kBool : op.dtype;
    FR_CHECK(input == nullptr || input->dtype == due, kDType, "argument ", index + 1, " must be ",
             due, ", not ", input->dtype);
  }
  op.returns(q.of({q.rows, v.columns}), op.dtype);
}

// For matrices without elements only this first output is set; the front end knows the others.
void returns_info(InferContext& op, const Stack& stack) {
  refuse_half_precision(op);
  op.value_if_empty = 0;
  op.returns(stack.batch, DType::kInt32);
}

void solve(InferContext& op) {
  check_square(op.input(0));
  const Dims shape = pair_up(op, kAsFloat);
  returns_info(op, Stack(shape));
  op.returns(shape, op.dtype);
}

Stack begin_factorization(InferContext& op) {
  Stack a(op.input(0).shape);
  unify_inputs(op, kAsFloat);
  returns_info(op, a);
  return a;
}

void lu(InferContext& op) {
  const Stack a = begin_factorization(op);
  op.returns(a.of({a.rows, a.columns}), op.dtype);
  op.returns(a.of({a.rows}), DType::kInt64);
  op.returns(a.batch, op.dtype);
}

void cholesky(InferContext& op) {
  check_square(op.input(0));
  const Stack a = begin_factorization(op);
  op.returns(a.of({a.rows, a.rows}), op.dtype);
}

void qr(InferContext& op) {
  const Stack a = begin_factorization(op);
  const int64_t inner = op.attrs<FrQrAttrs>().complete != 0 ? a.rows : a.shorter_side();
  op.returns(a.of({a.rows, inner}), op.dtype);
  op.returns(a.of({inner, a.columns}), op.dtype);
}

void svd(InferContext& op) {
  const Stack a = begin_factorization(op);
  const auto& attrs = op.attrs<FrSvdAttrs>();
  op.returns(a.of({a.shorter_side()}), real_dtype(op.dtype));
  if (attrs.vectors == 0) return;
  op.returns(a.of({a.rows, attrs.complete != 0 ? a.rows : a.shorter_side()}), op.dtype);
  op.returns(a.of({attrs.complete != 0 ? a.columns : a.shorter_side(), a.columns}), op.dtype);
}

template <bool kHermitian>
void eig(InferContext& op) {
  check_square(op.input(0));
  const Stack a = begin_factorization(op);
  const DType real = real_dtype(op.dtype);
  op.returns(a.of({a.rows}), kHermitian ? real : complex_dtype(real));
  if (op.attrs<FrEigAttrs>().vectors == 0) return;
  op.returns(a.of({a.rows, a.rows}), kHermitian ? op.dtype : complex_dtype(real));
}

constexpr std::array kFusedFields{FIELD(FrFusedMatmulAttrs, activation)};
constexpr std::array kAttentionFields{FIELD(FrAttentionAttrs, scale)};
constexpr std::array kTriangularFields{FIELD(FrSolveTriangularAttrs, upper),
                                       FIELD(FrSolveTriangularAttrs, unit_diagonal)};
constexpr std::array kQrFields{FIELD(FrQrAttrs, complete)};
constexpr std::array kSvdFields{FIELD(FrSvdAttrs, vectors), FIELD(FrSvdAttrs, complete)};
constexpr std::array kEigFields{FIELD(FrEigAttrs, vectors)};

}  // namespace

std::vector<Op> matrix_ops() {
  return {
      {DECLARED(matmul), 2, matmul},
      {DECLARED(fused_matmul), 4, fused_matmul, kFusedFields},
      {DECLARED(attention), 5, attention, kAttentionFields},
      {DECLARED(solve), 2, solve},
      {DECLARED(solve_triangular), 2, solve, kTriangularFields},
      {DECLARED(lu), 1, lu},
      {DECLARED(cholesky), 1, cholesky},
      {DECLARED(qr), 1, qr, kQrFields},
      {DECLARED(svd), 1, svd, kSvdFields},
      {DECLARED(eigh), 1, eig<true>, kEigFields},
      {DECLARED(eig), 1, eig<false>, kEigFields},
  };
}

}  // namespace ferrule::ops
