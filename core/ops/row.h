// One row of the op table, and the macros that tie it to the op's public kernel header.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <span>
#include <string_view>
#include <type_traits>

#include "runtime/base/op.h"

namespace ferrule::ops {

// What the kernel header says of an op.
struct Declaration {
  const char* name;
  uint32_t attrs_size;
  bool is_primitive;
};

// The start of a row. Each compiles only if a header has the op's FR_OP or FR_PRIMITIVE.
#define OP(op) \
  Declaration { #op, FR_ATTRS_SIZE_OF_##op, false }
#define PRIMITIVE(op) Declaration{#op, FR_ATTRS_SIZE_OF_##op, FR_IS_PRIMITIVE_##op == 1}

#define FIELD(Struct, name) attr_field<decltype(Struct::name)>(#name, offsetof(Struct, name))

template <class Member>
constexpr AttrField attr_field(const char* name, size_t offset) {
  using Element = std::remove_extent_t<Member>;
  static_assert(sizeof(Element) == 8, "front ends can set int64_t, uint64_t and double fields");
  const AttrField::Type integer =
      std::is_signed_v<Element> ? AttrField::Type::kInt64 : AttrField::Type::kUInt64;
  return {name, offset, std::is_floating_point_v<Element> ? AttrField::Type::kDouble : integer,
          std::extent_v<Member>};
}

// Traits that several families have.
inline constexpr Traits kSumsTerms{.sums_terms = true};
inline constexpr Traits kContraction{.is_contraction = true, .sums_terms = true};
inline constexpr Traits kNormwise{.has_normwise_error = true};
inline constexpr Traits kNormwiseComposite{.is_composite = true, .has_normwise_error = true};

// `T` is the tensor type that the inference function is instantiated for.
template <class T>
struct Row {
  Declaration declaration;
  // The inputs and outputs by name, as in "a -> info, values, vectors?". A question mark follows an
  // optional input, or an output that an attribute can leave out.
  const char* signature;
  BasicInferFn<T> infer;
  Traits traits = {};
  std::span<const AttrField> fields = {};

  // The row as the runtime holds it, at position `id` of the table, but for Op::infer.
  Op schema(size_t id) const {
    const std::string_view text = signature;
    const std::string_view inputs = text.substr(0, text.find("->"));
    const std::string_view outputs = text.substr(inputs.size());
    const auto count = [](std::string_view list, char mark) {
      return static_cast<size_t>(std::ranges::count(list, mark));
    };
    return {.name = declaration.name,
            .attrs_size = declaration.attrs_size,
            .input_count = inputs.empty() ? 0 : count(inputs, ',') + 1,
            .infer = nullptr,
            .output_count = count(outputs, ',') + 1,
            .min_output_count = count(outputs, ',') + 1 - count(outputs, '?'),
            .signature = signature,
            .fields = fields,
            .traits = traits,
            .is_primitive = declaration.is_primitive,
            .id = id};
  }
};

}  // namespace ferrule::ops
