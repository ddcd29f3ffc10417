// Lowers convolutions: chooses each one's memory format and algorithm.
#include "engine/convolution.h"

#include <ferrule/kernels/conv_kernel.h>
#include <ferrule/kernels/conv_transpose_kernel.h>
#include <ferrule/kernels/fused_kernel.h>

#include <algorithm>
#include <array>
#include <span>
#include <string_view>

#include "engine/lowering.h"
#include "funcs/base/dtypes.h"
#include "funcs/base/memory.h"
#include "funcs/base/tensor.h"
#include "funcs/loops/strided_copy.h"
#include "funcs/loops/widen.h"
#include "funcs/nn/conv_algorithm.h"
#include "funcs/nn/nchw_convolution.h"
#include "funcs/nn/nhwc_convolution.h"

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

bool suits_channels_last(const FrNode& node, const Convolution& conv) {
  return node.outputs[0]->dtype == FR_FLOAT32 ? suits_nhwc<float>(conv) : suits_nhwc<double>(conv);
}

bool is_last_convolution(const FrGraph& graph, const FrNode& node) {
  const std::span nodes(graph.nodes, graph.node_count);
  const auto is_convolution = [](const FrNode* other) {
    return std::string_view(other->op).find("conv") != std::string_view::npos;
  };
  return *std::find_if(nodes.rbegin(), nodes.rend(), is_convolution) == &node;
}

// The layers that follow are assumed to want NHWC, and the last one's result is needed in NCHW.
MemoryFormat format_for(const Builder& builder, const FrNode& node, const Convolution& conv) {
  if (suits_winograd(builder.graph(), conv, *node.inputs[1])) return MemoryFormat::kChannelsLast;
  int64_t nchw_reorders = 0;
  int64_t nhwc_reorders = 0;
  (builder.is_channels_last(*node.inputs[0]) ? nchw_reorders : nhwc_reorders) += conv.x_count();
  (is_last_convolution(builder.graph(), node) ? nhwc_reorders : nchw_reorders) += conv.out_count();
  const bool is_nchw = node.outputs[0]->dtype == FR_FLOAT32
                           ? prefers_nchw<float>(conv, nchw_reorders, nhwc_reorders)
                           : prefers_nchw<double>(conv, nchw_reorders, nhwc_reorders);
  return is_nchw ? MemoryFormat::kContiguous : MemoryFormat::kChannelsLast;
}

template <class T>
void lower_nchw(Builder& builder, const ConvLayer& layer, const FrTensor& w) {
  builder.add([layer, weights = builder.read(&w, MemoryFormat::kContiguous),
               run = prepare_nchw<T>(layer.conv, layer.activation)](const SlotTable& table) {
    with_dense_weights<T>(table.tensor(weights),
                          [&](const T* dense) { run(layer.operands<T>(table, dense)); });
  });
}

template <class T>
void lower_nhwc(Builder& builder, const ConvLayer& layer, const FrTensor& w) {
  const auto pack = [conv = layer.conv](std::byte* packed, const FrTensor& source) {
    with_dense_weights<T>(source, [&](const T* dense) {
      pack_nhwc_weights(reinterpret_cast<T*>(packed), conv, dense);
    });
  };
  const int64_t size = nhwc_weight_count<T>(layer.conv) * sizeof(T);
  const View weights = builder.read_packed(w, nhwc_weight_format(layer.conv), size, pack);
  builder.add([layer, weights](const SlotTable& table) {
    convolve_nhwc(layer.conv, layer.operands<T>(table, table.data<T>(weights)), layer.activation);
  });
}

}  // namespace

template <class T>
void with_dense_weights(const FrTensor& w, const std::function<void(const T*)>& body) {
  const int64_t count = fr_tensor_count(&w);
  if (!is_contiguous(w, MemoryFormat::kContiguous)) {
    const Workspace<std::byte> memory(count * element_size(w));
    const std::array slots = {memory.data()};
    const View view = View::contiguous(w, MemoryFormat::kContiguous, 0);
    const FrTensor copy = SlotTable(slots).tensor(view);
    copy_tensor(copy, w);
    return with_dense_weights(copy, body);
  }
  if constexpr (std::same_as<T, float>) {
    if (is_half(w.dtype)) {
      const Workspace<float> widened(count);
      Halves::dispatch(w.dtype, [&]<class H>() { widen(widened.data(), data<H>(w), count); });
      return body(widened.data());
    }
  }
  body(data<T>(w));
}

template void with_dense_weights(const FrTensor&, const std::function<void(const float*)>&);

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
  Reals::dispatch(node.outputs[0]->dtype, [&]<class T>() {
    if (format == MemoryFormat::kContiguous) {
      lower_nchw<T>(builder, layer, w);
    } else if (suits_winograd(builder.graph(), conv, w)) {
      lower_winograd(builder, layer, w);
    } else {
      lower_nhwc<T>(builder, layer, w);
    }
  });
}

}  // namespace ferrule::cpu::engine
