// Ops that combine the elements along some axes.
#include <ferrule/kernels/argmax_kernel.h>
#include <ferrule/kernels/reduce_as_kernel.h>
#include <ferrule/kernels/reduce_kernel.h>
#include <ferrule/kernels/scan_kernel.h>

#include "ops/infer.h"

namespace ferrule::ops {
namespace {

Dims reduced_shape(const Tensor& x, uint64_t axes) {
  FR_CHECK(axes >> x.rank() == 0, kArgument, "shape ", x.shape, " lacks an axis to reduce");
  Dims shape = x.shape;
  for (size_t axis = 0; axis < x.rank(); ++axis) {
    if ((axes >> axis & 1) != 0) shape[axis] = 1;
  }
  return shape;
}

void check_not_empty(const Tensor& x, uint64_t axes) {
  for (size_t axis = 0; axis < x.rank(); ++axis) {
    FR_CHECK((axes >> axis & 1) == 0 || x.shape[axis] > 0, kArgument, "axis ", axis, " of shape ",
             x.shape, " is empty, so there is no element to choose");
  }
}

template <int64_t kIdentity>
void accumulate(InferContext& op) {
  promote_inputs(op, kNumber);
  op.value_if_empty = kIdentity;
  op.returns(reduced_shape(op.input(0), op.attrs<FrReduceAttrs>().axes), op.dtype);
}

void extreme(InferContext& op) {
  const uint64_t axes = op.attrs<FrReduceAttrs>().axes;
  promote_inputs(op, kOrdered);
  check_not_empty(op.input(0), axes);
  op.returns(reduced_shape(op.input(0), axes), op.dtype);
}

void position_of_extreme(InferContext& op) {
  const Tensor& x = op.input(0);
  const uint64_t axes = uint64_t{1} << checked_axis(op.attrs<FrArgmaxAttrs>().axis, x);
  promote_inputs(op, kOrdered);
  check_not_empty(x, axes);
  op.returns(reduced_shape(x, axes), DType::kInt64);
}

void reduce_as(InferContext& op) {
  const Dims& from = op.input(0).shape;
  const Dims& to = op.out().shape;
  FR_CHECK(broadcast_shapes(to, from) == from, kArgument, "the target's shape ", to,
           " does not broadcast to x's shape ", from);
  promote_inputs(op, kNumber);
  op.value_if_empty = 0;
  op.returns(to, op.dtype);
}

void scan(InferContext& op) {
  checked_axis(op.attrs<FrScanAttrs>().axis, op.input(0));
  promote_inputs(op, kNumber);
  op.returns(op.input(0).shape, op.dtype);
}

constexpr std::array kScanFields{FIELD(FrScanAttrs, axis)};
constexpr std::array kReduceFields{FIELD(FrReduceAttrs, axes)};
constexpr std::array kArgmaxFields{FIELD(FrArgmaxAttrs, axis)};

}  // namespace

std::vector<Op> reduction_ops() {
  return {
      {DECLARED(sum), 1, accumulate<0>, kReduceFields},
      {DECLARED(prod), 1, accumulate<1>, kReduceFields},
      {DECLARED(max), 1, extreme, kReduceFields},
      {DECLARED(min), 1, extreme, kReduceFields},
      {DECLARED(argmax), 1, position_of_extreme, kArgmaxFields},
      {DECLARED(argmin), 1, position_of_extreme, kArgmaxFields},
      {DECLARED(reduce_as), 1, reduce_as},
      {DECLARED(cumulative_sum), 1, scan, kScanFields},
      {DECLARED(cumulative_prod), 1, scan, kScanFields},
  };
}

}  // namespace ferrule::ops
