// 3x3 convolutions in float32 by Winograd's method: a block of tiles is transformed, goes through
// one packed product for each of the 16 points, and is transformed back, all within the cache.
#include <algorithm>
#include <array>

#include "engine/convolution.h"
#include "engine/winograd_block.h"
#include "engine/winograd_transforms.h"
#include "funcs/base/tensor.h"

namespace ferrule::cpu::engine {
namespace {

using namespace winograd;

void pack_points(float* packed, const Convolution& conv, const float* w) {
  const int64_t inputs = conv.in_channels;
  const int64_t panels = ceil_div(conv.out_channels, kLine);
  parallel_for_2d(panels, inputs, kLine * kPoints * 4,
                  [&](int64_t panel, int64_t begin, int64_t end) {
                    const int64_t first = panel * kLine;
                    std::array<float*, kPoints> to{};
                    for (int point = 0; point < kPoints; ++point) {
                      to[point] = weights_at(packed, conv, first / kBand, point)
                                      .panel_range(first % kBand / kLine, 1)
                                      .start;
                    }
                    for (int64_t input = begin; input < end; ++input) {
                      std::array<std::array<float, kLine>, kPoints> lines{};
                      for (int64_t i = 0; i < std::min(kLine, conv.out_channels - first); ++i) {
                        std::array<float, 9> window{};
                        std::copy_n(w + ((((first + i) * inputs) + input) * 9), 9, window.begin());
                        const auto points = of_weights(window);
                        for (int point = 0; point < kPoints; ++point)
                          lines[point][i] = points[point];
                      }
                      for (int point = 0; point < kPoints; ++point)
                        std::ranges::copy(lines[point], to[point] + (input * kLine));
                    }
                  });
}

void convolve(const ConvLayer& layer, const ConvOperands<float>& operands, float* packed) {
  constexpr int64_t kMaxTiles = 54;
  constexpr int64_t kFewestTiles = 12;
  const int64_t tiles = tile_count(layer.conv);
  const int64_t bands = ceil_div(layer.conv.out_channels, kBand);
  int64_t blocks = ceil_div(tiles, kMaxTiles);
  while (blocks * bands % available_threads() != 0 && tiles / (blocks + 1) >= kFewestTiles)
    ++blocks;
  const int64_t work = tiles / blocks * layer.conv.in_channels * kBand;
  parallel_for_2d(blocks, bands, work, [&](int64_t number, int64_t band, int64_t end) {
    const int64_t first = number * tiles / blocks;
    const Block block(layer, operands, first, ((number + 1) * tiles / blocks) - first);
    for (; band < end; ++band) block.compute_band(band, packed, operands.w);
  });
}

}  // namespace

bool suits_winograd(const FrGraph& graph, const Convolution& conv, const FrTensor& w) {
  // With fewer channels the transforms cost what is saved. With fewer tiles, reading weights that
  // have grown by 16/9 does.
  constexpr int64_t kFewestChannels = 32;
  constexpr int64_t kFewestTiles = 32;
  const auto is_plain = [](const WindowAxis& axis) {
    return axis.taps == 3 && axis.stride == 1 && axis.dilation == 1 && axis.positions > 2;
  };
  const auto& [depth, height, width] = conv.window.axes;
  return w.dtype == FR_FLOAT32 && is_constant(graph, w) &&
         View::of(w, 0).is_contiguous(MemoryFormat::kContiguous) && !conv.transposed &&
         conv.groups == 1 && depth == WindowAxis{} && is_plain(height) && is_plain(width) &&
         std::min(conv.in_channels, conv.out_channels) >= kFewestChannels &&
         tile_count(conv) >= kFewestTiles;
}

void lower_winograd(Builder& builder, const ConvLayer& layer, const FrTensor& w) {
  const Convolution& conv = layer.conv;
  const auto pack = [&](std::byte* packed, const FrTensor& source) {
    pack_points(reinterpret_cast<float*>(packed), conv, data<float>(source));
  };
  const int64_t size = kPoints *
                       PackedMatrix<float>{nullptr, conv.in_channels, conv.out_channels}.size() *
                       sizeof(float);
  const View packed = builder.read_packed(w, "Winograd", size, pack);
  const View plain = builder.read(&w, MemoryFormat::kContiguous);

  builder.add([=](const Frame& frame) {
    convolve(layer, layer.operands<float>(frame, plain), frame.data<float>(packed));
  });
}

}  // namespace ferrule::cpu::engine
