// What the rules have in common.
#pragma once

#include <initializer_list>
#include <type_traits>
#include <vector>

#include "runtime/tensor/op_call.h"

namespace ferrule::ops {

std::vector<Op> creation_ops();
std::vector<Op> elementwise_ops();
std::vector<Op> reduction_ops();
std::vector<Op> indexing_ops();
std::vector<Op> matrix_ops();
std::vector<Op> fourier_ops();
std::vector<Op> normalization_ops();
std::vector<Op> window_ops();

// The start of an op's row. It compiles only if a public kernel header declares the op.
#define DECLARED(op) #op, FR_ATTRS_SIZE_OF_##op

#define FIELD(Struct, name) field<decltype(Struct::name)>(#name, offsetof(Struct, name))

template <class Member>
constexpr AttrField field(const char* name, size_t offset) {
  using Element = std::remove_extent_t<Member>;
  static_assert(sizeof(Element) == 8, "front ends can set int64_t, uint64_t and double fields");
  const AttrField::Type integer =
      std::is_signed_v<Element> ? AttrField::Type::kInt64 : AttrField::Type::kUInt64;
  return {name, offset, std::is_floating_point_v<Element> ? AttrField::Type::kDouble : integer,
          std::extent_v<Member>};
}

// The dtypes that an op takes.
struct Domain {
  const char* description;
  Kind lowest;
  Kind highest;
  bool floats_integers = false;  // Integers and bool become the device's default float.
};

inline constexpr Domain kAny{"any", Kind::kBool, Kind::kComplex};
inline constexpr Domain kBoolean{"bool", Kind::kBool, Kind::kBool};
inline constexpr Domain kBits{"integer or bool", Kind::kBool, Kind::kSigned};
inline constexpr Domain kOrdered{"real or bool", Kind::kBool, Kind::kReal};
inline constexpr Domain kInteger{"integer", Kind::kUnsigned, Kind::kSigned};
inline constexpr Domain kRealNumber{"integer or real float", Kind::kUnsigned, Kind::kReal};
inline constexpr Domain kNumber{"numeric", Kind::kUnsigned, Kind::kComplex};
inline constexpr Domain kRealFloat{"real float", Kind::kReal, Kind::kReal};
inline constexpr Domain kComplex{"complex", Kind::kComplex, Kind::kComplex};
inline constexpr Domain kAsRealFloat{"real", Kind::kReal, Kind::kReal, true};
inline constexpr Domain kAsFloat{"any", Kind::kReal, Kind::kComplex, true};

// Sets the op's dtype, which must be in the domain or turn into one that is.
void set_dtype(InferContext& op, DType dtype, const Domain& domain);

// Sets the op's dtype to the promoted one of its inputs, from `first` on.
void promote_inputs(InferContext& op, const Domain& domain, size_t first = 0);

// The same, and converts each input that is present to it.
void unify_inputs(InferContext& op, const Domain& domain);

// For ops that no library offers in float16 or bfloat16.
void refuse_half_precision(const InferContext& op);

size_t checked_axis(int64_t axis, const Tensor& x);

// Checks an optional input that has one element for each of `length` things.
void check_vector(const Tensor* vector, const char* name, int64_t length, const char* things);

// Checks an optional input whose shape is fixed by the others.
void check_shape_of(const Tensor* tensor, const char* name, const Dims& shape);

// Checks the residual, which is input 3, and the activation of a fused op.
void check_epilogue(const InferContext& op, int64_t activation);

}  // namespace ferrule::ops
