// Elementwise ops, which broadcast their inputs.
#pragma once

#include <ferrule/kernels/activation_kernel.h>
#include <ferrule/kernels/arithmetic_kernel.h>
#include <ferrule/kernels/bitwise_kernel.h>
#include <ferrule/kernels/compare_kernel.h>
#include <ferrule/kernels/exponential_kernel.h>
#include <ferrule/kernels/rounding_kernel.h>
#include <ferrule/kernels/sign_kernel.h>
#include <ferrule/kernels/trigonometric_kernel.h>
#include <ferrule/kernels/where_kernel.h>

#include <utility>

#include "ops/infer.h"
#include "ops/row.h"

namespace ferrule::ops {

// How the output's dtype follows from the promoted dtype of the inputs.
enum OutputDType : uint8_t { kToSame, kToBool, kToReal };

auto broadcast_shape_of_inputs(const auto& ctx) {
  auto shape = ctx.input(0).shape;
  for (size_t index = 1; index < ctx.input_count(); ++index) {
    const auto& next = ctx.input(index).shape;
    if (next == shape) continue;
    auto merged = broadcast_shapes(shape, next);
    FR_CHECK(merged, kArgument, "shapes ", shape, " and ", next, " do not broadcast");
    shape = std::move(*merged);
  }
  return shape;
}

void broadcast_and_promote(auto& ctx, const DTypeConstraint& constraint, OutputDType output) {
  const auto shape = broadcast_shape_of_inputs(ctx);
  set_promoted_dtype(ctx, constraint);
  for (size_t index = 0; index < ctx.input_count(); ++index) {
    ctx.convert_input(index, ctx.dtype, shape);
  }
  const DType number = output == kToReal ? real_dtype(ctx.dtype) : ctx.dtype;
  ctx.add_output(shape, output == kToBool ? DType::kBool : number);
}

template <const DTypeConstraint& kConstraint, OutputDType kOutput = kToSame>
void infer_elementwise(auto& ctx) {
  broadcast_and_promote(ctx, kConstraint, kOutput);
}

void infer_where(auto& ctx) {
  FR_CHECK(ctx.input(0).dtype == DType::kBool, kDType, "the condition must be bool, not ",
           ctx.input(0).dtype);
  const auto shape = broadcast_shape_of_inputs(ctx);
  set_promoted_dtype(ctx, kAny, 1);
  ctx.convert_input(0, DType::kBool, shape);
  ctx.convert_input(1, ctx.dtype, shape);
  ctx.convert_input(2, ctx.dtype, shape);
  ctx.add_output(shape, ctx.dtype);
}

inline constexpr Traits kElementwise{.is_elementwise = true};
inline constexpr Traits kCommutative{.is_elementwise = true, .is_commutative = true};

template <class T>
constexpr auto kElementwiseOps = std::to_array<Row<T>>({
    {PRIMITIVE(add), "a, b -> out", infer_elementwise<kNumber>, kCommutative},
    {PRIMITIVE(subtract), "a, b -> out", infer_elementwise<kNumber>, kElementwise},
    {PRIMITIVE(multiply), "a, b -> out", infer_elementwise<kNumber>, kCommutative},
    {PRIMITIVE(divide), "a, b -> out", infer_elementwise<kNumber>, kElementwise},
    {PRIMITIVE(pow), "a, b -> out", infer_elementwise<kNumber>, kElementwise},
    {PRIMITIVE(maximum), "a, b -> out", infer_elementwise<kOrdered>, kCommutative},
    {OP(minimum), "a, b -> out", infer_elementwise<kOrdered>, kCommutative},
    {OP(floor_divide), "a, b -> out", infer_elementwise<kRealNumber>, kElementwise},
    {OP(remainder), "a, b -> out", infer_elementwise<kRealNumber>, kElementwise},

    {OP(negative), "x -> out", infer_elementwise<kNumber>, kElementwise},
    {OP(abs), "x -> out", infer_elementwise<kNumber, kToReal>, kElementwise},
    {OP(sign), "x -> out", infer_elementwise<kNumber>, kElementwise},
    {OP(signbit), "x -> out", infer_elementwise<kAsRealFloat, kToBool>, kElementwise},
    {OP(copysign), "a, b -> out", infer_elementwise<kAsRealFloat>, kElementwise},
    {OP(conj), "x -> out", infer_elementwise<kComplex>, kElementwise},

    {PRIMITIVE(floor), "x -> out", infer_elementwise<kRealFloat>, kElementwise},
    {OP(ceil), "x -> out", infer_elementwise<kRealFloat>, kElementwise},
    {OP(trunc), "x -> out", infer_elementwise<kRealFloat>, kElementwise},
    {OP(round), "x -> out", infer_elementwise<kRealFloat>, kElementwise},
    {OP(nextafter), "a, b -> out", infer_elementwise<kAsRealFloat>,
     Traits{.is_elementwise = true, .is_never_widened = true}},

    {PRIMITIVE(exp), "x -> out", infer_elementwise<kAsFloat>, kElementwise},
    {PRIMITIVE(expm1), "x -> out", infer_elementwise<kAsFloat>, kElementwise},
    {PRIMITIVE(log), "x -> out", infer_elementwise<kAsFloat>, kElementwise},
    {PRIMITIVE(log1p), "x -> out", infer_elementwise<kAsFloat>, kElementwise},
    {OP(log2), "x -> out", infer_elementwise<kAsFloat>, kElementwise},
    {OP(log10), "x -> out", infer_elementwise<kAsFloat>, kElementwise},
    {PRIMITIVE(sqrt), "x -> out", infer_elementwise<kAsFloat>, kElementwise},
    {PRIMITIVE(erf), "x -> out", infer_elementwise<kAsRealFloat>, kElementwise},
    {OP(hypot), "a, b -> out", infer_elementwise<kAsRealFloat>, kCommutative},
    {OP(logaddexp), "a, b -> out", infer_elementwise<kAsRealFloat>,
     Traits{.is_elementwise = true, .is_commutative = true, .has_normwise_error = true}},

    {PRIMITIVE(sin), "x -> out", infer_elementwise<kAsFloat>, kElementwise},
    {PRIMITIVE(cos), "x -> out", infer_elementwise<kAsFloat>, kElementwise},
    {OP(tan), "x -> out", infer_elementwise<kAsFloat>, kElementwise},
    {OP(asin), "x -> out", infer_elementwise<kAsFloat>, kElementwise},
    {OP(acos), "x -> out", infer_elementwise<kAsFloat>, kElementwise},
    {OP(atan), "x -> out", infer_elementwise<kAsFloat>, kElementwise},
    {OP(sinh), "x -> out", infer_elementwise<kAsFloat>, kElementwise},
    {OP(cosh), "x -> out", infer_elementwise<kAsFloat>, kElementwise},
    {PRIMITIVE(tanh), "x -> out", infer_elementwise<kAsFloat>,
     Traits{.is_elementwise = true, .activation = FR_ACTIVATION_TANH}},
    {OP(asinh), "x -> out", infer_elementwise<kAsFloat>, kElementwise},
    {OP(acosh), "x -> out", infer_elementwise<kAsFloat>, kElementwise},
    {OP(atanh), "x -> out", infer_elementwise<kAsFloat>, kElementwise},
    {PRIMITIVE(atan2), "y, x -> out", infer_elementwise<kAsRealFloat>, kElementwise},

    {PRIMITIVE(equal), "a, b -> out", infer_elementwise<kAny, kToBool>, kCommutative},
    {OP(not_equal), "a, b -> out", infer_elementwise<kAny, kToBool>, kCommutative},
    {PRIMITIVE(less), "a, b -> out", infer_elementwise<kOrdered, kToBool>, kElementwise},
    {OP(less_equal), "a, b -> out", infer_elementwise<kOrdered, kToBool>, kElementwise},

    {PRIMITIVE(bitwise_and), "a, b -> out", infer_elementwise<kIntegerOrBool>, kCommutative},
    {PRIMITIVE(bitwise_or), "a, b -> out", infer_elementwise<kIntegerOrBool>, kCommutative},
    {OP(bitwise_xor), "a, b -> out", infer_elementwise<kIntegerOrBool>, kCommutative},
    {OP(bitwise_invert), "x -> out", infer_elementwise<kIntegerOrBool>, kElementwise},
    {OP(bitwise_left_shift), "a, b -> out", infer_elementwise<kInteger>, kElementwise},
    {OP(bitwise_right_shift), "a, b -> out", infer_elementwise<kInteger>, kElementwise},

    {OP(relu), "x -> out", infer_elementwise<kRealNumber>,
     Traits{.is_elementwise = true, .activation = FR_ACTIVATION_RELU}},
    {OP(sigmoid), "x -> out", infer_elementwise<kAsRealFloat>,
     Traits{.is_elementwise = true, .activation = FR_ACTIVATION_SIGMOID}},
    {OP(gelu), "x -> out", infer_elementwise<kAsRealFloat>,
     Traits{.is_elementwise = true, .has_normwise_error = true, .activation = FR_ACTIVATION_GELU}},
    {OP(gelu_tanh), "x -> out", infer_elementwise<kAsRealFloat>,
     Traits{.is_elementwise = true, .is_composite = true, .has_normwise_error = true}},
    {OP(silu), "x -> out", infer_elementwise<kAsRealFloat>,
     Traits{.is_elementwise = true, .is_composite = true}},

    {PRIMITIVE(where), "condition, a, b -> out", infer_where, kElementwise},
});

}  // namespace ferrule::ops
