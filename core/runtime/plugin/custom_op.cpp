#include "runtime/plugin/custom_op.h"

#include <algorithm>
#include <cctype>
#include <cstring>

#include "runtime/base/abi.h"
#include "runtime/base/error.h"

namespace ferrule {
namespace {

constexpr int32_t kMaxOperands = 32;

bool is_valid_name(std::string_view text) {
  return !text.empty() && std::ranges::all_of(text, [](unsigned char c) {
    return c < 128 && (std::isalnum(c) != 0 || c == '_' || c == '.');
  });
}

bool has_known_dtype(const FrAttribute* from_plugin) {
  const FrDType dtype = read_struct(from_plugin, FR_ATTRIBUTE_SIZE).dtype;
  return dtype == FR_INT64 || dtype == FR_FLOAT64;
}

bool has_known_attributes(const FrCustomOp* from_plugin) {
  for (const auto* field = read_struct(from_plugin, FR_CUSTOM_OP_SIZE).attributes;
       field != nullptr && *field != nullptr; ++field) {
    if (!has_known_dtype(*field)) return false;
  }
  return true;
}

AttrField checked_field(const FrAttribute* from_plugin, const FrCustomOp& op) {
  const FrAttribute field = read_struct(from_plugin, FR_ATTRIBUTE_SIZE);
  FR_CHECK(field.name && is_valid_name(field.name) && std::string_view(field.name) != "out",
           kDevice, "its op ", op.name, " has an attribute with no valid name");
  const uint64_t end = field.offset + uint64_t{8} * std::max(field.length, 1U);
  FR_CHECK(field.offset >= 8 && field.offset % 8 == 0 && end <= op.attrs_size, kDevice,
           "the attribute ", field.name, " of its op ", op.name, " is not a field of the struct");
  FR_CHECK(has_known_dtype(from_plugin), kDevice, "the attribute ", field.name, " of its op ",
           op.name, " is not int64 or float64");
  const AttrField::Type type =
      field.dtype == FR_INT64 ? AttrField::Type::kInt64 : AttrField::Type::kDouble;
  return {field.name, field.offset, type, field.length};
}

FrCustomOp checked_table(const FrCustomOp* from_plugin) {
  const FrCustomOp op = read_struct(from_plugin, FR_CUSTOM_OP_SIZE);
  const std::string_view name = op.name != nullptr ? op.name : "";
  FR_CHECK(is_valid_name(name) && name.find('.') != std::string_view::npos &&
               !name.starts_with('.') && !name.ends_with('.') && !name.starts_with("ai.onnx."),
           kDevice, "its custom op '", name, "' needs a name like com.acme.blur");
  FR_CHECK(op.shape_rule, kDevice, "its op ", name, " lacks a shape rule");
  FR_CHECK(op.input_count >= 1 && op.input_count <= kMaxOperands && op.output_count >= 1 &&
               op.output_count <= kMaxOperands,
           kDevice, "its op ", name, " must have 1 to ", kMaxOperands, " inputs, and outputs");
  FR_CHECK(op.attrs_size <= FR_MAX_ATTRS_SIZE, kDevice, "the attributes of its op ", name,
           " take more than ", FR_MAX_ATTRS_SIZE, " bytes");
  return op;
}

}  // namespace

CustomOp::CustomOp(const FrCustomOp* from_plugin, size_t id, InferFn infer)
    : table(checked_table(from_plugin)),
      op{.name = table.name,
         .attrs_size = table.attrs_size,
         .input_count = static_cast<size_t>(table.input_count),
         .infer = infer,
         .output_count = static_cast<size_t>(table.output_count),
         .id = id,
         .custom = this} {
  for (const auto* field = table.attributes; field != nullptr && *field != nullptr; ++field) {
    fields.push_back(checked_field(*field, table));
  }
  op.fields = fields;
  if (table.default_attrs != nullptr)
    std::memcpy(defaults.bytes.data(), table.default_attrs, table.attrs_size);
}

CustomOps read_custom_ops(const FrCustomOps* from_plugin, bool plugin_is_newer, InferFn infer) {
  CustomOps ops;
  if (from_plugin == nullptr) return ops;
  for (const auto* entry = read_struct(from_plugin, FR_CUSTOM_OPS_SIZE).ops;
       entry != nullptr && *entry != nullptr; ++entry) {
    if (plugin_is_newer && !has_known_attributes(*entry)) continue;
    const std::string_view name =
        ops.emplace_back(*entry, all_ops().size() + ops.size(), infer).op.name;
    const auto has_same_name = [&](const CustomOp& other) { return other.op.name == name; };
    FR_CHECK(std::ranges::count_if(ops, has_same_name) == 1, kDevice, "it defines the op ", name,
             " twice");
  }
  return ops;
}

}  // namespace ferrule
