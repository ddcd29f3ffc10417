// Ops that are told the shape and dtype to make, by `out`.
#include <ferrule/kernels/cast_kernel.h>
#include <ferrule/kernels/copy_kernel.h>
#include <ferrule/kernels/creation_kernel.h>

#include "ops/infer.h"

namespace ferrule::ops {
namespace {

void copy(InferContext& op) {
  const Tensor& x = op.input(0);
  const Dims& shape = op.out().shape;
  FR_CHECK(x.shape == shape || broadcast_shapes(x.shape, shape) == shape, kArgument,
           "cannot write values of shape ", x.shape, " into shape ", shape);
  op.dtype = x.dtype;
  op.convert(0, x.dtype, shape);
  op.in_place_inputs = 1;
  op.returns(shape, x.dtype);
}

void cast(InferContext& op) {
  const Tensor& x = op.input(0);
  const DType to = op.out().dtype;
  FR_CHECK(x.dtype != to, kDType, "the array is ", to, " already");
  FR_CHECK(
      kind_of(x.dtype) != Kind::kComplex || kind_of(to) == Kind::kComplex || to == DType::kBool,
      kDType, x.dtype, " to ", to, " would drop the imaginary part; use real() or abs() first");
  op.dtype = x.dtype;
  op.other_dtypes = set_of(to);
  op.returns(x.shape, to);
}

void fill(InferContext& op) {
  op.dtype = op.out().dtype;
  op.returns(op.out().shape, op.dtype);
}

void arange(InferContext& op) {
  set_dtype(op, op.out().dtype, kRealNumber);
  op.returns({op.out().numel()}, op.dtype);
}

constexpr std::array kFillFields{FIELD(FrFillAttrs, integer), FIELD(FrFillAttrs, real),
                                 FIELD(FrFillAttrs, imag)};
constexpr std::array kArangeFields{FIELD(FrArangeAttrs, start), FIELD(FrArangeAttrs, step)};

}  // namespace

std::vector<Op> creation_ops() {
  return {
      {DECLARED(copy), 1, copy},
      {DECLARED(cast), 1, cast},
      {DECLARED(fill), 0, fill, kFillFields},
      {DECLARED(arange), 0, arange, kArangeFields},
  };
}

}  // namespace ferrule::ops
