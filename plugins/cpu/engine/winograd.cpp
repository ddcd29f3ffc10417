// 3x3 convolutions in float32 by Winograd's algorithm. A block of input tiles is transformed,
// multiplied by one packed GEMM for each of the 16 points, and transformed back, all within the
// cache.
#include <algorithm>
#include <array>

#include "engine/convolution.h"
#include "engine/winograd_block.h"
#include "engine/winograd_transforms.h"
#include "funcs/base/dtypes.h"
#include "funcs/base/tensor.h"

namespace ferrule::cpu::engine {
namespace {

using namespace winograd;

void pack_weights(float* packed, const Convolution& conv, const float* w) {
  const int64_t inputs = conv.in_channels;
  const int64_t panels = ceil_div(conv.out_channels, kPanelWidth);
  parallel_for_2d(
      panels, inputs, kPanelWidth * kPoints * 4, [&](int64_t panel, int64_t begin, int64_t end) {
        const int64_t first = panel * kPanelWidth;
        std::array<float*, kPoints> to{};
        for (int point = 0; point < kPoints; ++point) {
          to[point] = weights_at(packed, conv, first / kChannelBlock, point)
                          .panel_range(first % kChannelBlock / kPanelWidth, 1)
                          .start;
        }
        for (int64_t input = begin; input < end; ++input) {
          std::array<std::array<float, kPanelWidth>, kPoints> lines{};
          for (int64_t i = 0; i < std::min(kPanelWidth, conv.out_channels - first); ++i) {
            std::array<float, 9> window{};
            std::copy_n(w + ((((first + i) * inputs) + input) * 9), 9, window.begin());
            const auto points = transform_weights(window);
            for (int point = 0; point < kPoints; ++point) lines[point][i] = points[point];
          }
          for (int point = 0; point < kPoints; ++point)
            std::ranges::copy(lines[point], to[point] + (input * kPanelWidth));
        }
      });
}

void convolve(const ConvLayer& layer, const ConvOperands<float>& operands, float* packed,
              const FrTensor& w) {
  constexpr int64_t kMaxTiles = 54;
  constexpr int64_t kFewestTiles = 12;
  const int64_t tiles = tile_count(layer.conv);
  const int64_t channel_blocks = ceil_div(layer.conv.out_channels, kChannelBlock);
  int64_t blocks = ceil_div(tiles, kMaxTiles);
  while (blocks * channel_blocks % available_threads() != 0 && tiles / (blocks + 1) >= kFewestTiles)
    ++blocks;
  const int64_t work = tiles / blocks * layer.conv.in_channels * kChannelBlock;
  parallel_for_2d(
      blocks, channel_blocks, work, [&](int64_t number, int64_t channel_block, int64_t end) {
        const int64_t first = number * tiles / blocks;
        const TileBlock block(layer, operands, first, ((number + 1) * tiles / blocks) - first);
        for (; channel_block < end; ++channel_block)
          block.compute_channel_block(channel_block, packed, w);
      });
}

}  // namespace

bool suits_winograd(const FrGraph& graph, const Convolution& conv, const FrTensor& w) {
  // With fewer channels, the transforms cost as much as they save. With fewer tiles, so does
  // reading the transformed weights, which are 16/9 times as large.
  constexpr int64_t kFewestChannels = 32;
  constexpr int64_t kFewestTiles = 32;
  const auto is_3x3_axis = [](const WindowAxis& axis) {
    return axis.taps == 3 && axis.stride == 1 && axis.dilation == 1 && axis.positions > 2;
  };
  const auto& [depth, height, width] = conv.window.axes;
  return (w.dtype == FR_FLOAT32 || is_half(w.dtype)) && is_constant(graph, w) &&
         is_contiguous(w, MemoryFormat::kContiguous) && !conv.transposed && conv.groups == 1 &&
         depth == WindowAxis{} && is_3x3_axis(height) && is_3x3_axis(width) &&
         std::min(conv.in_channels, conv.out_channels) >= kFewestChannels &&
         tile_count(conv) >= kFewestTiles;
}

void lower_winograd(Builder& builder, const ConvLayer& layer, const FrTensor& w) {
  const Convolution& conv = layer.conv;
  const auto pack = [&](std::byte* packed, const FrTensor& source) {
    with_dense_weights<float>(source, [&](const float* dense) {
      pack_weights(reinterpret_cast<float*>(packed), conv, dense);
    });
  };
  const int64_t size = kPoints *
                       PackedMatrix<float>{nullptr, conv.in_channels, conv.out_channels}.size() *
                       sizeof(float);
  const View packed = builder.read_packed(w, "Winograd", size, pack);
  const View unpacked = builder.read(&w, MemoryFormat::kContiguous);

  builder.add([=](const SlotTable& table) {
    convolve(layer, layer.operands<float>(table, nullptr), table.data<float>(packed),
             table.tensor(unpacked));
  });
}

}  // namespace ferrule::cpu::engine
