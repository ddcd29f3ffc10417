// The op schema: an op's name, inputs, attributes and shape inference function.
#pragma once

#include <ferrule/extension.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

namespace ferrule {

// An op's attribute struct, as its kernel header declares it, followed by zeros.
struct Attrs {
  template <class Struct>
  Struct& as() {
    return *reinterpret_cast<Struct*>(bytes.data());
  }

  template <class Struct>
  const Struct& as() const {
    return *reinterpret_cast<const Struct*>(bytes.data());
  }

  alignas(8) std::array<std::byte, FR_MAX_ATTRS_SIZE> bytes{};
};

inline constexpr Attrs kNoAttrs;

// One field of an attribute struct, so that front ends can set and read it by name.
struct AttrField {
  enum class Type : uint8_t { kInt64, kUInt64, kDouble };

  const char* name;
  size_t offset;
  Type type;
  size_t length;  // Of an array; 0 for a single value.
};

class InferContext;
struct CustomOp;

// Checks the arguments, and says what the kernel gets and gives. It looks at no data or strides.
using InferFn = void (*)(InferContext&);

struct Op {
  const char* name;
  uint32_t attrs_size;
  size_t input_count;
  InferFn infer;
  std::span<const AttrField> fields = {};
  size_t id = 0;                     // Its position in all_ops().
  const CustomOp* custom = nullptr;  // If a plugin defines it.
};

// Set once, before any plugin is loaded.
void install_ops(std::vector<Op> ops);
std::span<const Op> all_ops();
const Op* find_op(std::string_view name);

}  // namespace ferrule
