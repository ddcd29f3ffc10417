#include "runtime/launch/abi_call.h"

namespace ferrule {

FrTensor to_abi(const Tensor& tensor) {
  return {FR_TENSOR_SIZE,
          info(tensor.dtype).abi,
          tensor.storage ? tensor.storage->block.buffer : 0,
          tensor.offset,
          tensor.shape.data(),
          tensor.strides.data(),
          static_cast<int32_t>(tensor.rank())};
}

AbiCall::AbiCall(Device& device, const OpCall& call, const Tensors& outputs) {
  const size_t input_count = call.inputs.size();
  tensors_.reserve(input_count + outputs.size());
  const auto add = [&](const Tensor* tensor) {
    pointers_.push_back(tensor != nullptr ? &tensors_.emplace_back(to_abi(*tensor)) : nullptr);
  };
  for (const Tensor* input : call.inputs) add(input);
  for (const Tensor& output : outputs) add(is_data_dependent(output) ? nullptr : &output);
  abi = {FR_CALL_SIZE,
         static_cast<int32_t>(input_count),
         static_cast<int32_t>(outputs.size()),
         device.driver().handle(),
         nullptr,
         pointers_.data(),
         pointers_.data() + input_count,
         call.attrs.bytes.data(),
         0,
         nullptr};
}

}  // namespace ferrule
