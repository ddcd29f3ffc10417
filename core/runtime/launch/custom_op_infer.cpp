#include "runtime/launch/custom_op_infer.h"

#include <algorithm>
#include <vector>

#include "runtime/launch/abi_call.h"

namespace ferrule {
namespace {

std::vector<FrOutputType> call_shape_rule(const OpCall& call, Device& device) {
  const FrCustomOp& table = call.op.custom->table;
  const Tensor& first = *call.inputs[0];
  FrOutputType like_first{
      FR_OUTPUT_TYPE_SIZE, info(first.dtype).abi, {}, static_cast<int32_t>(first.rank())};
  std::ranges::copy(first.shape, like_first.shape);
  std::vector<FrOutputType> types(table.output_count, like_first);
  std::vector<FrOutputType*> pointers;
  pointers.reserve(types.size());
  for (FrOutputType& type : types) pointers.push_back(&type);

  AbiCall arguments(device, call, {});
  arguments.abi.output_count = table.output_count;
  arguments.abi.outputs = nullptr;
  device.driver().check_ready();
  PluginError error;
  const FrCode code = table.shape_rule(&arguments.abi, pointers.data(), &error);
  if (code != FR_OK)
    fail(error_kind_of(code), error.message_for(code), " (the first input is ", first.dtype, ' ',
         first.shape, ')');
  return types;
}

}  // namespace

void infer_custom_op(InferContext& context) {
  const OpCall& call = context.call();
  const CustomOp& custom = *call.op.custom;
  Device& device = device_of(call);
  const CustomOps& own = device.plugin().custom_ops();
  FR_CHECK(std::ranges::any_of(own, [&](const CustomOp& op) { return &op == &custom; }), kArgument,
           "is another plugin's op, but the arrays are on ", device.name());
  for (int32_t index = 0; index < custom.table.input_count; ++index) context.input(index);
  context.dtype = context.input(0).dtype;
  FR_CHECK(device.plugin().kernels().declared(call.op) & set_of(context.dtype), kDType,
           "does not take ", context.dtype);

  for (const FrOutputType& type : call_shape_rule(call, device)) {
    const std::optional<DType> dtype = dtype_from_abi(type.dtype);
    FR_CHECK(dtype && type.rank >= 0 && type.rank <= FR_MAX_RANK, kDevice,
             "its shape rule gave an unknown dtype or an impossible rank");
    context.add_output(Dims(type.shape, type.shape + type.rank), *dtype);
  }

  // Kernels never see an empty tensor, and only the plugin knows what a nonempty output should
  // hold.
  const auto is_empty = [](const Tensor& tensor) { return tensor.numel() == 0; };
  const bool any_empty =
      std::ranges::any_of(context.outputs, is_empty) ||
      std::ranges::any_of(call.inputs, [&](const Tensor* input) { return is_empty(*input); });
  FR_CHECK(!any_empty || std::ranges::all_of(context.outputs, is_empty), kUnsupported,
           "takes an empty array only if all its results are empty too");
}

}  // namespace ferrule
