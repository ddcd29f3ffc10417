#include "funcs/nn/nchw_convolution.h"

#include <algorithm>
#include <vector>

#include "funcs/base/memory.h"
#include "funcs/base/tensor.h"
#include "funcs/nn/epilogue.h"
#include "funcs/nn/image_copy.h"
#include "funcs/nn/nchw_microkernel.h"
#include "funcs/nn/nchw_tiling.h"

namespace ferrule::cpu {
namespace {

template <class T>
class NchwLayer {
 public:
  NchwLayer(const Convolution& conv, int64_t activation)
      : conv_(conv),
        activation_(activation),
        tiling_(conv),
        // An odd number of cache lines keeps the planes from mapping to the same cache sets.
        plane_stride_((ceil_div(tiling_.plane_size(), kLine) | 1) * kLine),
        channel_blocks_(ceil_div(conv.out_channels, kNchwChannels)),
        terms_(tiling_.out_phases()) {
    for (int64_t channel = 0; channel < conv.in_channels; ++channel) {
      int64_t weight = channel * conv.window.taps() * (conv.transposed ? conv.out_channels : 1);
      for (const NchwAxis::Tap& down : tiling_.height.taps) {
        for (const NchwAxis::Tap& across : tiling_.width.taps) {
          const int64_t plane = plane_at(channel, tiling_.x_phase(down.x_phase, across.x_phase));
          terms_[tiling_.out_phase(down.out_phase, across.out_phase)].push_back(
              {plane + (down.shift * tiling_.pitch()) + across.shift, weight++});
        }
      }
    }
  }

  void operator()(const ConvOperands<T>& operands) const {
    const int64_t work = tiling_.samples() * ceil_div(conv_.in_channels * conv_.window.taps(), 4);
    parallel_for(conv_.batch * conv_.groups * tiling_.count() * channel_blocks_, work,
                 [&](int64_t begin, int64_t end) { compute(operands, begin, end); });
  }

 private:
  static constexpr int64_t kLine = kCacheLine / sizeof(T);

  [[nodiscard]] int64_t plane_at(int64_t channel, int64_t phase) const {
    return ((channel * tiling_.x_phases()) + phase) * plane_stride_;
  }

  [[nodiscard]] int64_t sums_stride() const { return plane_stride_ + kNchwOverrun; }

  [[nodiscard]] bool has_padding() const {
    const auto is_padded = [](const WindowAxis& axis) {
      return axis.pad_before > 0 || axis.pad_after > 0;
    };
    return conv_.transposed || std::ranges::any_of(conv_.window.axes, is_padded);
  }

  // Work items are ordered by image (one group of one batch item), then by tile, and then by block
  // of output channels.
  void compute(const ConvOperands<T>& operands, int64_t item, int64_t end) const {
    const int64_t size = plane_at(conv_.in_channels, 0) + kNchwOverrun;
    const Workspace<T> workspace(size + (kNchwChannels * sums_stride()));
    T* planes = workspace.data();
    const int64_t tiles = tiling_.count();
    NchwTile tile{};
    for (bool is_first = true; item < end; is_first = false) {
      const int64_t image = item / channel_blocks_ / tiles;
      if (is_first || tiles > 1) {
        tile = tiling_.tile(item / channel_blocks_ % tiles);
        if (is_first || has_padding()) std::fill_n(planes, size, T{});
      }
      load(planes, operands.x + (image * conv_.in_channels * conv_.x_pixels()), tile);
      for (int64_t block = item % channel_blocks_; block < channel_blocks_ && item < end;
           ++block, ++item)
        compute_channel_block(operands, planes, planes + size, tile, image, block);
    }
  }

  void load(T* planes, const T* x, const NchwTile& tile) const {
    const int64_t row_stride = tiling_.height.x_step * tiling_.width.x_length;
    for (int64_t channel = 0; channel < conv_.in_channels; ++channel) {
      for (const auto& [phase, sample, pixel, rows, columns] : tile.reads) {
        copy_pixels<T>({planes + plane_at(channel, phase) + sample, rows, columns, tiling_.pitch()},
                       {x + pixel, rows, columns, row_stride, tiling_.width.x_step});
      }
      x += conv_.x_pixels();
    }
  }

  void compute_channel_block(const ConvOperands<T>& operands, const T* planes, T* sums,
                             const NchwTile& tile, int64_t image, int64_t block) const {
    const int64_t first = block * conv_.out_channels / channel_blocks_;
    const int64_t count = ((block + 1) * conv_.out_channels / channel_blocks_) - first;
    const int64_t earlier =
        image % conv_.groups * conv_.out_channels;  // The channels of other groups.
    const int64_t w_stride = conv_.window.taps() * (conv_.transposed ? 1 : conv_.in_channels);
    const T* w = operands.w + (earlier * conv_.in_channels * conv_.window.taps());
    const T* bias = operands.bias;
    // relu is applied in registers, unless a residual must be added first.
    const bool applies_relu = activation_ == FR_ACTIVATION_RELU && operands.residual == nullptr;
    const int64_t area = conv_.out_pixels();
    const int64_t start = ((image * conv_.out_channels) + first) * area;
    const int64_t row_stride = tiling_.height.out_step * tiling_.width.out_length;
    for (const auto& [phase, sample, pixel, rows, columns] : tile.writes) {
      NchwMicrokernel<T>{.terms = terms_[phase],
                         .x = planes,
                         .w = w + (first * w_stride),
                         .w_stride = w_stride,
                         .bias = bias != nullptr ? bias + earlier + first : nullptr,
                         .applies_relu = applies_relu,
                         .out = sums,
                         .out_stride = sums_stride(),
                         .length = ((rows - 1) * tiling_.pitch()) + columns}
          .compute(count);
      for (int64_t c = 0; c < count; ++c) {
        T* out = operands.out + start + (c * area) + pixel;
        copy_pixels<T>({out, rows, columns, row_stride, tiling_.width.out_step},
                       {sums + (c * sums_stride()), rows, columns, tiling_.pitch()});
      }
    }
    if (applies_relu || (operands.residual == nullptr && activation_ == FR_ACTIVATION_NONE)) return;
    for (int64_t c = 0; c < count; ++c) apply_epilogue(operands, start + (c * area), tile);
  }

  // Applies the residual and the activation to one tile of the channel that begins at `start`.
  void apply_epilogue(const ConvOperands<T>& operands, int64_t start, const NchwTile& tile) const {
    const int64_t length = tiling_.width.out_length;
    const int64_t rows = tile.rows.end - tile.rows.begin;
    const int64_t columns = tile.columns.end - tile.columns.begin;
    const int64_t joined = columns == length ? rows : 1;
    const int64_t corner = start + (tile.rows.begin * length) + tile.columns.begin;
    const Epilogue<T> epilogue = {.residual = {operands.residual, 0, 0, length},
                                  .activation = activation_};
    epilogue.apply({operands.out + corner, rows / joined, columns * joined, length}, 0, corner);
  }

  Convolution conv_;
  int64_t activation_;
  NchwTiling tiling_;
  int64_t plane_stride_;
  int64_t channel_blocks_;
  std::vector<std::vector<NchwTerm>> terms_;  // For each phase of the output.
};

}  // namespace

bool suits_nchw(const Convolution& conv) {
  constexpr int64_t kMaxStride = 4;
  constexpr int64_t kMaxReach = 1024;
  constexpr int64_t kMaxPlanes = 512;
  constexpr int64_t kFewestSamples = 32;
  const auto is_supported = [](const WindowAxis& axis) {
    return axis.stride <= kMaxStride && axis.dilation <= kMaxReach / axis.taps;
  };
  if (conv.window.axes[0] != WindowAxis{} || !std::ranges::all_of(conv.window.axes, is_supported))
    return false;
  const NchwTiling tiling(conv);
  return conv.in_channels * tiling.x_phases() <= kMaxPlanes && tiling.samples() >= kFewestSamples &&
         tiling.plane_size() <= 4 * tiling.samples();
}

double nchw_cost(const Convolution& conv) {
  constexpr double kCostOfTile = 12000;
  constexpr int64_t kPlanesInL1 = 32;
  const NchwTiling tiling(conv);
  const double cost_of_multiplication =
      conv.in_channels * tiling.x_phases() <= kPlanesInL1 ? 1.2 : 1.35;
  const auto real = [](int64_t count) { return static_cast<double>(count); };
  const double waste = real(ceil_div(tiling.span(), 16) * 16) / real(tiling.samples());
  return (conv.multiplications() * waste * cost_of_multiplication) +
         (real(conv.batch * conv.groups * tiling.count()) * kCostOfTile);
}

template <class T>
std::function<void(const ConvOperands<T>&)> prepare_nchw(const Convolution& conv,
                                                         int64_t activation) {
  return NchwLayer<T>(conv, activation);
}

template <class T>
void convolve_nchw(const FrCall& call, const Convolution& conv) {
  NchwLayer<T>(conv, FR_ACTIVATION_NONE)({.x = data<T>(*call.inputs[0]),
                                          .w = data<T>(*call.inputs[1]),
                                          .bias = optional_input<T>(call, 2),
                                          .residual = nullptr,
                                          .out = data<T>(*call.outputs[0])});
}

template std::function<void(const ConvOperands<float>&)> prepare_nchw(const Convolution&, int64_t);
template std::function<void(const ConvOperands<double>&)> prepare_nchw(const Convolution&, int64_t);
template void convolve_nchw<float>(const FrCall&, const Convolution&);
template void convolve_nchw<double>(const FrCall&, const Convolution&);

}  // namespace ferrule::cpu
