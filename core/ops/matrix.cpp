// Ops on stacks of matrices.
#include <ferrule/kernels/matmul_kernel.h>

#include "ops/rule.h"

namespace ferrule::ops {
namespace {

Dims stack_of(const Dims& batch, int64_t rows, int64_t columns) {
  Dims shape = batch;
  shape.push_back(rows);
  shape.push_back(columns);
  return shape;
}

void matmul(Inference& op) {
  const Dims& a = op.input(0).shape;
  const Dims& b = op.input(1).shape;
  FR_CHECK(a.size() >= 2 && b.size() >= 2, kArgument, "takes matrices, not shapes ", a, " and ", b);
  const int64_t rows = a[a.size() - 2];
  const int64_t depth = b[b.size() - 2];
  FR_CHECK(a.back() == depth, kArgument, "a has ", a.back(), " columns but b has ", depth,
           " rows (a is ", a, ", b is ", b, ')');
  const std::optional<Dims> batch =
      broadcast_shapes(Dims(a.begin(), a.end() - 2), Dims(b.begin(), b.end() - 2));
  FR_CHECK(batch, kArgument, "the leading axes of ", a, " and ", b, " do not broadcast");

  promote_inputs(op, kNumber);
  op.convert(0, op.dtype, stack_of(*batch, rows, depth));
  op.convert(1, op.dtype, stack_of(*batch, depth, b.back()));
  op.value_if_empty = 0;
  op.returns(stack_of(*batch, rows, b.back()), op.dtype);
}

}  // namespace

std::vector<Op> matrix_ops() { return {{DECLARED(matmul), 2, matmul}}; }

}  // namespace ferrule::ops
