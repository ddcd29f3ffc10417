// Choosing how to compute each convolution.
#include "engine/convolution.h"

#include <ferrule/kernels/conv_kernel.h>
#include <ferrule/kernels/conv_transpose_kernel.h>
#include <ferrule/kernels/fused_kernel.h>

#include <algorithm>
#include <array>
#include <span>
#include <string_view>

#include "engine/lowering.h"
#include "funcs/base/memory.h"
#include "funcs/base/simd.h"
#include "funcs/base/tensor.h"
#include "funcs/blas/onednn.h"
#include "funcs/loops/strided_copy.h"
#include "funcs/nn/nchw_convolution.h"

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

[[maybe_unused]] bool direct_beats_onednn(const Convolution& conv) {
  constexpr int64_t kFewestInputs = 64;
  // About what could be done in the time that calling oneDNN takes.
  constexpr int64_t kFewProducts = int64_t{1} << 20;
  if (!suits_direct(conv, FR_FLOAT32)) return false;
  const int64_t weights = conv.groups * conv.in_channels * conv.out_channels * conv.window.taps();
  if (conv.batch * conv.window.positions() < kFewProducts / weights) return true;
  // AVX2 is the one level at which the two have been measured against each other.
  return current_simd() == Simd::kAvx2 && (conv.transposed || conv.in_channels >= kFewestInputs);
}

bool suits_channels_last(const FrNode& node, const Convolution& conv) {
  const FrDType dtype = node.outputs[0]->dtype;
  if (suits_direct(conv, dtype)) return true;
  if constexpr (onednn::kEnabled) {
    return dtype == FR_FLOAT32 && suits_onednn(conv, input_or_null(node, 2) != nullptr);
  }
  return false;
}

bool is_last_convolution(const FrGraph& graph, const FrNode& node) {
  const std::span nodes(graph.nodes, graph.node_count);
  const auto is_convolution = [](const FrNode* other) {
    return std::string_view(other->op).find("conv") != std::string_view::npos;
  };
  return *std::find_if(nodes.rbegin(), nodes.rend(), is_convolution) == &node;
}

// A layer among others shares with them the cost of making the image channels-last, and back.
MemoryFormat format_for(const Builder& builder, const FrNode& node, const Convolution& conv) {
  if (!suits_nchw(conv)) return MemoryFormat::kChannelsLast;
  const bool is_alone =
      !builder.is_channels_last(*node.inputs[0]) && is_last_convolution(builder.graph(), node);
  const bool is_nchw =
      (is_alone && nchw_beats_reordering(conv)) || !suits_channels_last(node, conv);
  return is_nchw ? MemoryFormat::kContiguous : MemoryFormat::kChannelsLast;
}

}  // namespace

void with_row_major(const FrTensor& w, const std::function<void(const std::byte*)>& body) {
  if (View::of(w, 0).is_contiguous(MemoryFormat::kContiguous)) return body(data(w));
  const Workspace<std::byte> memory(fr_tensor_count(&w) * element_size(w));
  const std::array slots = {memory.data()};
  copy_tensor(Frame(slots).tensor(View::contiguous(w, MemoryFormat::kContiguous, 0)), w);
  body(memory.data());
}

bool claims_convolution(const FrGraph& /*graph*/, const FrNode& node) {
  const Convolution conv = convolution_of(node);
  return is_known_activation(activation_of(node)) &&
         (suits_nchw(conv) || suits_channels_last(node, conv));
}

void lower_convolution(Builder& builder, const FrNode& node) {
  const FrTensor& w = *node.inputs[1];
  const Convolution conv = convolution_of(node);
  const MemoryFormat format = format_for(builder, node, conv);
  const ConvLayer layer = {.conv = conv,
                           .activation = activation_of(node),
                           .x = builder.read(node.inputs[0], format),
                           .bias = builder.read(input_or_null(node, 2), MemoryFormat::kContiguous),
                           .residual = builder.read(input_or_null(node, 3), format),
                           .out = builder.write(*node.outputs[0], format)};
  if (format == MemoryFormat::kContiguous) return lower_nchw(builder, layer, w);
  if (suits_winograd(builder.graph(), layer.conv, w)) return lower_winograd(builder, layer, w);
  if constexpr (onednn::kEnabled) {
    const bool prefers_onednn = w.dtype == FR_FLOAT32 && !direct_beats_onednn(layer.conv);
    if (prefers_onednn && lower_onednn(builder, layer, w)) return;
  }
  lower_direct(builder, layer, w);
}

}  // namespace ferrule::cpu::engine
