// Ops that broadcast their inputs and work on each position alone.
#include <ferrule/kernels/activation_kernel.h>
#include <ferrule/kernels/arithmetic_kernel.h>
#include <ferrule/kernels/bitwise_kernel.h>
#include <ferrule/kernels/compare_kernel.h>
#include <ferrule/kernels/exponential_kernel.h>
#include <ferrule/kernels/rounding_kernel.h>
#include <ferrule/kernels/sign_kernel.h>
#include <ferrule/kernels/trigonometric_kernel.h>
#include <ferrule/kernels/where_kernel.h>

#include "ops/infer.h"

namespace ferrule::ops {
namespace {

enum class Gives : uint8_t { kSame, kBool, kReal };

Dims broadcast_inputs(const InferContext& op) {
  Dims shape = op.input(0).shape;
  for (size_t index = 1; index < op.input_count(); ++index) {
    const Dims& next = op.input(index).shape;
    if (next == shape) continue;
    std::optional<Dims> merged = broadcast_shapes(shape, next);
    FR_CHECK(merged, kArgument, "shapes ", shape, " and ", next, " do not broadcast");
    shape = std::move(*merged);
  }
  return shape;
}

void infer_elementwise(InferContext& op, const Domain& domain, Gives gives) {
  const Dims shape = broadcast_inputs(op);
  promote_inputs(op, domain);
  for (size_t index = 0; index < op.input_count(); ++index) op.convert(index, op.dtype, shape);
  op.in_place_inputs = op.input_count();
  const DType number = gives == Gives::kReal ? real_dtype(op.dtype) : op.dtype;
  op.returns(shape, gives == Gives::kBool ? DType::kBool : number);
}

template <const Domain& kDomain, Gives kGives = Gives::kSame>
void elementwise(InferContext& op) {
  infer_elementwise(op, kDomain, kGives);
}

void where(InferContext& op) {
  FR_CHECK(op.input(0).dtype == DType::kBool, kDType, "the condition must be bool, not ",
           op.input(0).dtype);
  const Dims shape = broadcast_inputs(op);
  promote_inputs(op, kAny, 1);
  op.convert(0, DType::kBool, shape);
  op.convert(1, op.dtype, shape);
  op.convert(2, op.dtype, shape);
  op.in_place_inputs = 3;
  op.returns(shape, op.dtype);
}

}  // namespace

std::vector<Op> elementwise_ops() {
  return {
      {DECLARED(add), 2, elementwise<kNumber>},
      {DECLARED(subtract), 2, elementwise<kNumber>},
      {DECLARED(multiply), 2, elementwise<kNumber>},
      {DECLARED(divide), 2, elementwise<kNumber>},
      {DECLARED(pow), 2, elementwise<kNumber>},
      {DECLARED(maximum), 2, elementwise<kOrdered>},
      {DECLARED(minimum), 2, elementwise<kOrdered>},
      {DECLARED(floor_divide), 2, elementwise<kRealNumber>},
      {DECLARED(remainder), 2, elementwise<kRealNumber>},

      {DECLARED(negative), 1, elementwise<kNumber>},
      {DECLARED(abs), 1, elementwise<kNumber, Gives::kReal>},
      {DECLARED(sign), 1, elementwise<kNumber>},
      {DECLARED(signbit), 1, elementwise<kAsRealFloat, Gives::kBool>},
      {DECLARED(copysign), 2, elementwise<kAsRealFloat>},
      {DECLARED(conj), 1, elementwise<kComplex>},

      {DECLARED(floor), 1, elementwise<kRealFloat>},
      {DECLARED(ceil), 1, elementwise<kRealFloat>},
      {DECLARED(trunc), 1, elementwise<kRealFloat>},
      {DECLARED(round), 1, elementwise<kRealFloat>},
      {DECLARED(nextafter), 2, elementwise<kAsRealFloat>},

      {DECLARED(exp), 1, elementwise<kAsFloat>},
      {DECLARED(expm1), 1, elementwise<kAsFloat>},
      {DECLARED(log), 1, elementwise<kAsFloat>},
      {DECLARED(log1p), 1, elementwise<kAsFloat>},
      {DECLARED(log2), 1, elementwise<kAsFloat>},
      {DECLARED(log10), 1, elementwise<kAsFloat>},
      {DECLARED(sqrt), 1, elementwise<kAsFloat>},
      {DECLARED(erf), 1, elementwise<kAsRealFloat>},
      {DECLARED(hypot), 2, elementwise<kAsRealFloat>},
      {DECLARED(logaddexp), 2, elementwise<kAsRealFloat>},

      {DECLARED(sin), 1, elementwise<kAsFloat>},
      {DECLARED(cos), 1, elementwise<kAsFloat>},
      {DECLARED(tan), 1, elementwise<kAsFloat>},
      {DECLARED(asin), 1, elementwise<kAsFloat>},
      {DECLARED(acos), 1, elementwise<kAsFloat>},
      {DECLARED(atan), 1, elementwise<kAsFloat>},
      {DECLARED(sinh), 1, elementwise<kAsFloat>},
      {DECLARED(cosh), 1, elementwise<kAsFloat>},
      {DECLARED(tanh), 1, elementwise<kAsFloat>},
      {DECLARED(asinh), 1, elementwise<kAsFloat>},
      {DECLARED(acosh), 1, elementwise<kAsFloat>},
      {DECLARED(atanh), 1, elementwise<kAsFloat>},
      {DECLARED(atan2), 2, elementwise<kAsRealFloat>},

      {DECLARED(equal), 2, elementwise<kAny, Gives::kBool>},
      {DECLARED(not_equal), 2, elementwise<kAny, Gives::kBool>},
      {DECLARED(less), 2, elementwise<kOrdered, Gives::kBool>},
      {DECLARED(less_equal), 2, elementwise<kOrdered, Gives::kBool>},

      {DECLARED(bitwise_and), 2, elementwise<kBits>},
      {DECLARED(bitwise_or), 2, elementwise<kBits>},
      {DECLARED(bitwise_xor), 2, elementwise<kBits>},
      {DECLARED(bitwise_invert), 1, elementwise<kBits>},
      {DECLARED(bitwise_left_shift), 2, elementwise<kInteger>},
      {DECLARED(bitwise_right_shift), 2, elementwise<kInteger>},

      {DECLARED(relu), 1, elementwise<kRealNumber>},
      {DECLARED(sigmoid), 1, elementwise<kAsRealFloat>},
      {DECLARED(gelu), 1, elementwise<kAsRealFloat>},

      {DECLARED(where), 3, where},
  };
}

}  // namespace ferrule::ops
