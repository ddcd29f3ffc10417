#include "funcs/elementwise.h"

#include <algorithm>

namespace ferrule::cuda {

Elementwise::Elementwise(const LoopNest& nest, const gpu::Scalars& scalars)
    : space_{&nest}, tensor_count_(nest.operands.size()) {
  for (const LoopNest::Operand& operand : nest.operands)
    width_ = std::min(width_, 16 / operand.item_size);
  const gpu::VectorSplit split = nest.split(width_);
  threads_ = split.vectors + split.tail;
  arguments_.add(space_, nest).add(split).add(scalars);
}

ModulePtr Elementwise::module(FrDevice& device, std::string_view body,
                              std::string_view definitions) const {
  const Kernel kernel{
      "elementwise.h",
      str_cat("Elementwise<", space_.name(), ", ", tensor_count_, ", ", width_, ", ", body, ">"),
      definitions};
  return module_for(device, kernel, arguments_);
}

void Elementwise::launch(const FrCall& call, const ModulePtr& module) const {
  cuda::launch(call, module, arguments_, ceil_div(threads_, gpu::kBlockSize));
}

void apply(const FrCall& call, std::string_view op, const FrTensor& out,
           std::span<const FrTensor* const> inputs) {
  std::array<const FrTensor*, 4> all{&out};
  std::ranges::copy(inputs, all.begin() + 1);
  const std::span tensors(all.data(), inputs.size() + 1);
  const bool only_moves = op == "copy" || op == "where";
  std::string body = str_cat("Apply<op::", op);
  for (const FrTensor* tensor : tensors) {
    body.append(", ").append(type_name(only_moves ? as_bits(tensor->dtype) : tensor->dtype));
  }
  Elementwise(LoopNest(tensors)).launch(call, body += '>');
}

void copy(const FrCall& call, const FrTensor& source, const FrTensor& target) {
  apply(call, "copy", target, std::array{&source});
}

}  // namespace ferrule::cuda
