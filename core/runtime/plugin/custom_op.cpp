#include "runtime/plugin/custom_op.h"

#include <cctype>

#include "runtime/base/abi.h"
#include "runtime/device/device.h"
#include "runtime/launch/launch.h"

namespace ferrule {
namespace {

constexpr int32_t kMostOperands = 32;

bool is_word(std::string_view text) {
  return !text.empty() && std::ranges::all_of(text, [](unsigned char c) {
    return c < 128 && (std::isalnum(c) != 0 || c == '_' || c == '.');
  });
}

bool has_known_dtype(const FrAttribute* foreign) {
  const FrDType dtype = read_struct(foreign, FR_ATTRIBUTE_SIZE).dtype;
  return dtype == FR_INT64 || dtype == FR_FLOAT64;
}

bool has_known_attributes(const FrCustomOp* foreign) {
  for (const auto* field = read_struct(foreign, FR_CUSTOM_OP_SIZE).attributes;
       field != nullptr && *field != nullptr; ++field) {
    if (!has_known_dtype(*field)) return false;
  }
  return true;
}

AttrField checked_field(const FrAttribute* foreign, const FrCustomOp& op) {
  const FrAttribute field = read_struct(foreign, FR_ATTRIBUTE_SIZE);
  FR_CHECK(field.name && is_word(field.name) && std::string_view(field.name) != "out", kDevice,
           "its op ", op.name, " has an attribute with no valid name");
  const uint64_t end = field.offset + uint64_t{8} * std::max(field.length, 1U);
  FR_CHECK(field.offset >= 8 && field.offset % 8 == 0 && end <= op.attrs_size, kDevice,
           "the attribute ", field.name, " of its op ", op.name, " is not a field of the struct");
  FR_CHECK(has_known_dtype(foreign), kDevice, "the attribute ", field.name, " of its op ", op.name,
           " is not int64 or float64");
  const AttrField::Type type =
      field.dtype == FR_INT64 ? AttrField::Type::kInt64 : AttrField::Type::kDouble;
  return {field.name, field.offset, type, field.length};
}

FrCustomOp checked_table(const FrCustomOp* foreign) {
  const FrCustomOp op = read_struct(foreign, FR_CUSTOM_OP_SIZE);
  const std::string_view name = op.name != nullptr ? op.name : "";
  FR_CHECK(is_word(name) && name.find('.') != std::string_view::npos && !name.starts_with('.') &&
               !name.ends_with('.') && !name.starts_with("ai.onnx."),
           kDevice, "its custom op '", name, "' needs a name like com.acme.blur");
  FR_CHECK(op.shape_rule, kDevice, "its op ", name, " lacks a shape rule");
  FR_CHECK(op.input_count >= 1 && op.input_count <= kMostOperands && op.output_count >= 1 &&
               op.output_count <= kMostOperands,
           kDevice, "its op ", name, " must have 1 to ", kMostOperands, " inputs, and outputs");
  FR_CHECK(op.attrs_size <= FR_MAX_ATTRS_SIZE, kDevice, "the attributes of its op ", name,
           " take more than ", FR_MAX_ATTRS_SIZE, " bytes");
  return op;
}

std::vector<FrOutputType> ask_shape_rule(const OpCall& call, Device& device) {
  const FrCustomOp& table = call.op.custom->table;
  const Tensor& first = *call.inputs[0];
  FrOutputType like_first{
      FR_OUTPUT_TYPE_SIZE, info(first.dtype).abi, {}, static_cast<int32_t>(first.rank())};
  std::ranges::copy(first.shape, like_first.shape);
  std::vector<FrOutputType> types(table.output_count, like_first);
  std::vector<FrOutputType*> pointers;
  pointers.reserve(types.size());
  for (FrOutputType& type : types) pointers.push_back(&type);

  AbiCall frame(device, call, {});
  frame.abi.output_count = table.output_count;
  frame.abi.outputs = nullptr;
  device.driver().check_ready();
  PluginError error;
  const FrCode code = table.shape_rule(&frame.abi, pointers.data(), &error);
  if (code != FR_OK)
    fail(error_kind_of(code), error.explain(code), " (the first input is ", first.dtype, ' ',
         first.shape, ')');
  return types;
}

void infer(InferContext& inference) {
  const OpCall& call = inference.call();
  const CustomOp& custom = *call.op.custom;
  Device& device = device_of(call);
  const CustomOps& own = device.plugin().custom_ops();
  FR_CHECK(std::ranges::any_of(own, [&](const CustomOp& op) { return &op == &custom; }), kArgument,
           "is another plugin's op, but the arrays are on ", device.name());
  for (int32_t index = 0; index < custom.table.input_count; ++index) inference.input(index);
  inference.dtype = inference.input(0).dtype;
  FR_CHECK(device.plugin().kernels().declared(call.op) & set_of(inference.dtype), kDType,
           "does not take ", inference.dtype);

  for (const FrOutputType& type : ask_shape_rule(call, device)) {
    const std::optional<DType> dtype = dtype_from_abi(type.dtype);
    FR_CHECK(dtype && type.rank >= 0 && type.rank <= FR_MAX_RANK, kDevice,
             "its shape rule gave an unknown dtype or an impossible rank");
    inference.add_output(Dims(type.shape, type.shape + type.rank), *dtype);
  }

  // Kernels never see an empty tensor, and only the plugin knows what else would be due.
  const auto is_empty = [](const Tensor& tensor) { return tensor.numel() == 0; };
  const bool any_empty =
      std::ranges::any_of(inference.outputs, is_empty) ||
      std::ranges::any_of(call.inputs, [&](const Tensor* input) { return is_empty(*input); });
  FR_CHECK(!any_empty || std::ranges::all_of(inference.outputs, is_empty), kUnsupported,
           "takes an empty array only if all its results are empty too");
}

}  // namespace

CustomOp::CustomOp(const FrCustomOp* foreign, size_t id)
    : table(checked_table(foreign)),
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

CustomOps read_custom_ops(const FrCustomOps* foreign, bool plugin_is_newer) {
  CustomOps ops;
  if (foreign == nullptr) return ops;
  for (const auto* entry = read_struct(foreign, FR_CUSTOM_OPS_SIZE).ops;
       entry != nullptr && *entry != nullptr; ++entry) {
    if (plugin_is_newer && !has_known_attributes(*entry)) continue;
    const std::string_view name = ops.emplace_back(*entry, all_ops().size() + ops.size()).op.name;
    const auto is_namesake = [&](const CustomOp& other) { return other.op.name == name; };
    FR_CHECK(std::ranges::count_if(ops, is_namesake) == 1, kDevice, "it defines the op ", name,
             " twice");
  }
  return ops;
}

}  // namespace ferrule
