// Helpers for inference functions: dtype promotion, and checks of arguments.
//
// An inference function takes `auto& ctx`, a BasicInferContext of any tensor type. So it holds
// lengths and shapes as `auto`, and never converts a length to an integer: see shape.h.
#pragma once

#include <ferrule/kernels/fused_kernel.h>

#include "runtime/tensor/infer_context.h"

namespace ferrule::ops {

template <class Struct>
const Struct& attrs_of(const auto& ctx) {
  return ctx.call().attrs.template as<Struct>();
}

// The dtypes that an op takes.
struct DTypeConstraint {
  const char* description;
  Kind lowest;
  Kind highest;
  bool promotes_to_float = false;  // Integers and bool become the device's default float.
};

inline constexpr DTypeConstraint kAny{"any", Kind::kBool, Kind::kComplex};
inline constexpr DTypeConstraint kBoolean{"bool", Kind::kBool, Kind::kBool};
inline constexpr DTypeConstraint kIntegerOrBool{"integer or bool", Kind::kBool, Kind::kSigned};
inline constexpr DTypeConstraint kOrdered{"real or bool", Kind::kBool, Kind::kReal};
inline constexpr DTypeConstraint kInteger{"integer", Kind::kUnsigned, Kind::kSigned};
inline constexpr DTypeConstraint kRealNumber{"integer or real float", Kind::kUnsigned, Kind::kReal};
inline constexpr DTypeConstraint kNumber{"numeric", Kind::kUnsigned, Kind::kComplex};
inline constexpr DTypeConstraint kRealFloat{"real float", Kind::kReal, Kind::kReal};
inline constexpr DTypeConstraint kComplex{"complex", Kind::kComplex, Kind::kComplex};
inline constexpr DTypeConstraint kAsRealFloat{"real", Kind::kReal, Kind::kReal, true};
inline constexpr DTypeConstraint kAsFloat{"any", Kind::kReal, Kind::kComplex, true};

// Sets the call's dtype, which must meet the constraint or be promoted to a float that does.
void set_dtype(auto& ctx, DType dtype, const DTypeConstraint& constraint) {
  if (constraint.promotes_to_float && !is_floating(dtype)) dtype = ctx.default_float();
  FR_CHECK(constraint.lowest <= kind_of(dtype) && kind_of(dtype) <= constraint.highest, kDType,
           "takes ", constraint.description, " arrays, not ", dtype);
  ctx.dtype = dtype;
}

// Sets the call's dtype to the promoted dtype of its inputs, from `first` on.
void set_promoted_dtype(auto& ctx, const DTypeConstraint& constraint, size_t first = 0) {
  DType dtype = ctx.input(first).dtype;
  for (size_t index = first + 1; index < ctx.input_count(); ++index) {
    const auto* input = ctx.optional_input(index);
    if (input != nullptr && input->dtype != dtype) dtype = promote(dtype, input->dtype);
  }
  set_dtype(ctx, dtype, constraint);
}

// The same, and casts each input that is present to that dtype.
void promote_inputs(auto& ctx, const DTypeConstraint& constraint) {
  set_promoted_dtype(ctx, constraint);
  for (size_t index = 0; index < ctx.input_count(); ++index) {
    if (const auto* input = ctx.optional_input(index)) {
      ctx.convert_input(index, ctx.dtype, input->shape);
    }
  }
}

// For ops that no library offers in float16 or bfloat16.
inline void check_not_half(DType dtype) {
  FR_CHECK(dtype != DType::kFloat16 && dtype != DType::kBFloat16, kDType, "does not take ", dtype,
           "; convert it to float32");
}

inline void check_flag(const char* name, int64_t flag) {
  FR_CHECK(flag == 0 || flag == 1, kArgument, name, " must be 0 or 1, not ", flag);
}

size_t checked_axis(int64_t axis, const auto& x) {
  FR_CHECK(axis >= 0 && axis < std::ssize(x.shape), kArgument, "shape ", x.shape, " has no axis ",
           axis);
  return static_cast<size_t>(axis);
}

// Checks an optional input that has one element for each of `length` things.
template <class T>
void check_vector(const T* vector, const char* name, const typename T::Dim& length,
                  const char* things) {
  FR_CHECK(vector == nullptr || (vector->rank() == 1 && vector->shape[0] == length), kArgument,
           name, " has shape ", vector->shape, " but there are ", length, ' ', things);
}

// Checks an optional input whose shape is fixed by the others.
template <class T>
void check_shape_of(const T* tensor, const char* name, const typename T::Dims& shape) {
  FR_CHECK(tensor == nullptr || tensor->shape == shape, kArgument, name, " must have shape ", shape,
           ", not ", tensor->shape);
}

// Checks the residual, which is input 3, and the activation of a fused op.
void check_epilogue(const auto& ctx, int64_t activation) {
  check_shape_of(ctx.optional_input(3), "the residual", ctx.outputs[0].shape);
  FR_CHECK(activation >= FR_ACTIVATION_NONE && activation <= FR_ACTIVATION_TANH, kArgument,
           "there is no activation ", activation);
}

}  // namespace ferrule::ops
