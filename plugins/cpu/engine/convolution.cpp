// Choosing how to compute each convolution.
#include "engine/convolution.h"

#include <ferrule/kernels/conv_kernel.h>
#include <ferrule/kernels/conv_transpose_kernel.h>
#include <ferrule/kernels/fused_kernel.h>

#include <array>
#include <string_view>

#include "engine/lowering.h"
#include "funcs/memory.h"
#include "funcs/onednn.h"
#include "funcs/simd.h"
#include "funcs/strided_copy.h"
#include "funcs/tensor.h"

namespace ferrule::cpu::engine {
namespace {

Convolution convolution_of(const FrNode& node) {
  const std::string_view op = node.op;
  if (op == "conv") return {node, attrs_of<FrConvAttrs>(node), false};
  if (op == "conv_transpose") return {node, attrs_of<FrConvTransposeAttrs>(node), true};
  return {node, attrs_of<FrFusedConvAttrs>(node), op == "fused_conv_transpose"};
}

int64_t activation_of(const FrNode& node) {
  const bool is_fused = std::string_view(node.op).starts_with("fused_");
  return is_fused ? attrs_of<FrFusedConvAttrs>(node).activation : FR_ACTIVATION_NONE;
}

// AVX2 is the one level at which the two have been measured against each other.
bool direct_beats_onednn(const Convolution& conv) {
  constexpr int64_t kFewestInputs = 64;
  return current_simd() == Simd::kAvx2 && suits_direct(conv, FR_FLOAT32) &&
         (conv.transposed || conv.in_channels >= kFewestInputs);
}

}  // namespace

void with_row_major(const FrTensor& w, const std::function<void(const std::byte*)>& body) {
  if (View::of(w, 0).is_dense(Order::kRowMajor)) return body(data(w));
  const Workspace<std::byte> memory(fr_tensor_count(&w) * element_size(w));
  const std::array slots = {memory.data()};
  copy_tensor(Frame(slots).tensor(View::dense(w, Order::kRowMajor, 0)), w);
  body(memory.data());
}

bool claims_convolution(const FrGraph& /*graph*/, const FrNode& node) {
  const Convolution conv = convolution_of(node);
  const FrDType dtype = node.outputs[0]->dtype;
  if (!is_known_activation(activation_of(node))) return false;
  if (suits_direct(conv, dtype)) return true;
  if constexpr (onednn::kEnabled) {
    return dtype == FR_FLOAT32 && suits_onednn(conv, input_or_null(node, 2) != nullptr);
  }
  return false;
}

void lower_convolution(Builder& builder, const FrNode& node) {
  const FrTensor& w = *node.inputs[1];
  const Layer layer = {.conv = convolution_of(node),
                       .activation = activation_of(node),
                       .x = builder.read(node.inputs[0], Order::kChannelsLast),
                       .bias = builder.read(input_or_null(node, 2), Order::kRowMajor),
                       .residual = builder.read(input_or_null(node, 3), Order::kChannelsLast),
                       .out = builder.write(*node.outputs[0], Order::kChannelsLast)};
  if (suits_winograd(builder.graph(), layer.conv, w)) return lower_winograd(builder, layer, w);
  if constexpr (onednn::kEnabled) {
    const bool prefers_onednn = w.dtype == FR_FLOAT32 && !direct_beats_onednn(layer.conv);
    if (prefers_onednn && lower_onednn(builder, layer, w)) return;
  }
  lower_direct(builder, layer, w);
}

}  // namespace ferrule::cpu::engine
