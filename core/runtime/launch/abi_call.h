// Tensors and calls as the C ABI's structs.
#pragma once

#include "runtime/device/device.h"
#include "runtime/tensor/op_call.h"

namespace ferrule {

// The result points into the tensor.
FrTensor to_abi(const Tensor& tensor);

// An FrCall and all that it points to.
class AbiCall {
 public:
  AbiCall(Device& device, const OpCall& call, const Tensors& outputs);

  FrCall abi;

 private:
  SmallVector<FrTensor, 6> tensors_;
  SmallVector<const FrTensor*, 6> pointers_;
};

}  // namespace ferrule
