// Ops that read, write, find or sort elements by position.
#include <ferrule/kernels/gather_kernel.h>
#include <ferrule/kernels/nonzero_kernel.h>
#include <ferrule/kernels/scatter_kernel.h>
#include <ferrule/kernels/sort_kernel.h>

#include "ops/infer.h"

namespace ferrule::ops {
namespace {

// Checks inputs 0 and 1, x and the index, against each other.
void check_index(InferContext& op, int64_t along) {
  const Tensor& x = op.input(0);
  const Tensor& index = op.input(1);
  const size_t axis = checked_axis(along, x);
  FR_CHECK(index.dtype == DType::kInt64, kDType, "indices must be int64, not ", index.dtype);
  Dims expected = x.shape;
  if (index.rank() == x.rank()) expected[axis] = index.shape[axis];
  FR_CHECK(index.shape == expected, kArgument, "indices of shape ", index.shape,
           " must match shape ", x.shape, " on every axis but ", axis);
  FR_CHECK(x.shape[axis] > 0 || index.numel() == 0, kIndex,
           "every index is out of range for an axis of length 0");
}

void gather(InferContext& op) {
  check_index(op, op.attrs<FrGatherAttrs>().axis);
  op.dtype = op.input(0).dtype;
  op.returns(op.input(1).shape, op.dtype);
}

template <const Domain& kDomain>
void scatter(InferContext& op) {
  const Tensor& x = op.input(0);
  const Dims& shape = op.input(1).shape;
  const Tensor& updates = op.input(2);
  check_index(op, op.attrs<FrScatterAttrs>().axis);
  set_dtype(op, x.dtype, kDomain);
  FR_CHECK(updates.dtype == x.dtype, kDType, "cannot write ", updates.dtype, " into ", x.dtype);
  FR_CHECK(broadcast_shapes(updates.shape, shape) == shape, kArgument,
           "cannot write values of shape ", updates.shape, " into shape ", shape);
  op.convert(2, x.dtype, shape);
  op.in_place_inputs = 1;
  op.returns(x.shape, x.dtype);
}

void nonzero(InferContext& op) {
  const Tensor& mask = op.input(0);
  promote_inputs(op, kBoolean);
  FR_CHECK(mask.rank() == 1, kArgument, "takes one axis, not shape ", mask.shape);
  op.returns({0}, DType::kInt64);
  if (mask.numel() > 0) op.outputs[0].shape[0] = kDataDependent;
}

template <bool kGivesPositions>
void sort(InferContext& op) {
  checked_axis(op.attrs<FrSortAttrs>().axis, op.input(0));
  promote_inputs(op, kOrdered);
  op.returns(op.input(0).shape, kGivesPositions ? DType::kInt64 : op.dtype);
}

void searchsorted(InferContext& op) {
  FR_CHECK(op.input(0).rank() == 1, kArgument, "the sorted array must have one axis, not shape ",
           op.input(0).shape);
  unify_inputs(op, kOrdered);
  op.value_if_empty = 0;
  op.returns(op.input(1).shape, DType::kInt64);
}

constexpr std::array kSortFields{FIELD(FrSortAttrs, axis), FIELD(FrSortAttrs, descending)};
constexpr std::array kSearchFields{FIELD(FrSearchAttrs, after_equals)};
constexpr std::array kGatherFields{FIELD(FrGatherAttrs, axis)};
constexpr std::array kScatterFields{FIELD(FrScatterAttrs, axis)};

}  // namespace

std::vector<Op> indexing_ops() {
  return {
      {DECLARED(gather), 2, gather, kGatherFields},
      {DECLARED(scatter), 3, scatter<kAny>, kScatterFields},
      {DECLARED(scatter_add), 3, scatter<kNumber>, kScatterFields},
      {DECLARED(nonzero), 1, nonzero},
      {DECLARED(sort), 1, sort<false>, kSortFields},
      {DECLARED(argsort), 1, sort<true>, kSortFields},
      {DECLARED(searchsorted), 2, searchsorted, kSearchFields},
  };
}

}  // namespace ferrule::ops
