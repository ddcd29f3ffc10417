#include "funcs/elementwise.h"

#include <algorithm>

namespace ferrule::cuda {

Elementwise::Elementwise(const Nest& nest, const gpu::Scalars& scalars)
    : space_{&nest}, tensor_count_(nest.operands.size()) {
  for (const Nest::Operand& operand : nest.operands)
    width_ = std::min(width_, 16 / operand.item_size);
  const gpu::Split split = nest.split(width_);
  threads_ = split.packs + split.singles;
  arguments_.add(space_, nest).add(split).add(scalars);
}

CUfunction Elementwise::function(FrDevice& device, std::string_view body,
                                 std::string_view definitions) const {
  const Kernel kernel{
      "elementwise.h",
      text("Elementwise<", space_.name(), ", ", tensor_count_, ", ", width_, ", ", body, ">"),
      definitions};
  return function_for(device, kernel, arguments_);
}

void Elementwise::launch(const FrCall& call, CUfunction function) const {
  cuda::launch(call, function, arguments_, divide_up(threads_, gpu::kBlockSize));
}

void apply(const FrCall& call, std::string_view op, const FrTensor& out,
           std::span<const FrTensor* const> inputs) {
  std::array<const FrTensor*, 4> all{&out};
  std::ranges::copy(inputs, all.begin() + 1);
  const std::span tensors(all.data(), inputs.size() + 1);
  const bool only_moves = op == "copy" || op == "where";
  std::string body = text("Apply<op::", op);
  for (const FrTensor* tensor : tensors) {
    body.append(", ").append(type_name(only_moves ? as_bits(tensor->dtype) : tensor->dtype));
  }
  Elementwise(Nest(tensors)).launch(call, body += '>');
}

void copy(const FrCall& call, const FrTensor& source, const FrTensor& target) {
  apply(call, "copy", target, std::array{&source});
}

}  // namespace ferrule::cuda
