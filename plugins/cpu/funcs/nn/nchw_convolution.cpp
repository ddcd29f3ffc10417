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
        boxes_(conv),
        // An odd number of lines keeps the planes out of each other's sets of the cache.
        plane_stride_((ceil_div(boxes_.plane_size(), kLine) | 1) * kLine),
        bands_(ceil_div(conv.out_channels, kNchwChannels)),
        terms_(boxes_.out_phases()) {
    for (int64_t channel = 0; channel < conv.in_channels; ++channel) {
      int64_t weight = channel * conv.window.taps() * (conv.transposed ? conv.out_channels : 1);
      for (const NchwAxis::Tap& down : boxes_.height.taps) {
        for (const NchwAxis::Tap& across : boxes_.width.taps) {
          const int64_t plane = plane_at(channel, boxes_.x_phase(down.x_phase, across.x_phase));
          terms_[boxes_.out_phase(down.out_phase, across.out_phase)].push_back(
              {plane + (down.shift * boxes_.pitch()) + across.shift, weight++});
        }
      }
    }
  }

  void operator()(const ConvOperands<T>& operands) const {
    const int64_t work = boxes_.places() * ceil_div(conv_.in_channels * conv_.window.taps(), 4);
    parallel_for(conv_.batch * conv_.groups * boxes_.count() * bands_, work,
                 [&](int64_t begin, int64_t end) { compute(operands, begin, end); });
  }

 private:
  static constexpr int64_t kLine = kCacheLine / sizeof(T);

  [[nodiscard]] int64_t plane_at(int64_t channel, int64_t phase) const {
    return ((channel * boxes_.x_phases()) + phase) * plane_stride_;
  }

  [[nodiscard]] int64_t sums_stride() const { return plane_stride_ + kNchwSlack; }

  [[nodiscard]] bool has_padding() const {
    const auto is_padded = [](const WindowAxis& axis) {
      return axis.pad_before > 0 || axis.pad_after > 0;
    };
    return conv_.transposed || std::ranges::any_of(conv_.window.axes, is_padded);
  }

  // The parts are counted by image, which is one group of one item, then by box, and then by band
  // of output channels.
  void compute(const ConvOperands<T>& operands, int64_t part, int64_t end) const {
    const int64_t size = plane_at(conv_.in_channels, 0) + kNchwSlack;
    const Workspace<T> memory(size + (kNchwChannels * sums_stride()));
    T* planes = memory.data();
    const int64_t boxes = boxes_.count();
    NchwTile box{};
    for (bool is_first = true; part < end; is_first = false) {
      const int64_t image = part / bands_ / boxes;
      if (is_first || boxes > 1) {
        box = boxes_.box(part / bands_ % boxes);
        if (is_first || has_padding()) std::fill_n(planes, size, T{});
      }
      load(planes, operands.x + (image * conv_.in_channels * conv_.x_pixels()), box);
      for (int64_t band = part % bands_; band < bands_ && part < end; ++band, ++part)
        compute_band(operands, planes, planes + size, box, image, band);
    }
  }

  void load(T* planes, const T* x, const NchwTile& box) const {
    const int64_t row_stride = boxes_.height.x_step * boxes_.width.x_length;
    for (int64_t channel = 0; channel < conv_.in_channels; ++channel) {
      for (const auto& [phase, place, pixel, rows, columns] : box.reads) {
        copy_pixels<T>({planes + plane_at(channel, phase) + place, rows, columns, boxes_.pitch()},
                       {x + pixel, rows, columns, row_stride, boxes_.width.x_step});
      }
      x += conv_.x_pixels();
    }
  }

  void compute_band(const ConvOperands<T>& operands, const T* planes, T* sums, const NchwTile& box,
                    int64_t image, int64_t band) const {
    const int64_t first = band * conv_.out_channels / bands_;
    const int64_t count = ((band + 1) * conv_.out_channels / bands_) - first;
    const int64_t earlier =
        image % conv_.groups * conv_.out_channels;  // The channels of other groups.
    const int64_t w_stride = conv_.window.taps() * (conv_.transposed ? 1 : conv_.in_channels);
    const T* w = operands.w + (earlier * conv_.in_channels * conv_.window.taps());
    const T* bias = operands.bias;
    // The commonest activation is done in registers, unless the residual must come first.
    const bool rectifies = activation_ == FR_ACTIVATION_RELU && operands.residual == nullptr;
    const int64_t area = conv_.out_pixels();
    const int64_t start = ((image * conv_.out_channels) + first) * area;
    const int64_t row_stride = boxes_.height.out_step * boxes_.width.out_length;
    for (const auto& [phase, place, pixel, rows, columns] : box.writes) {
      NchwMicrokernel<T>{.terms = terms_[phase],
                         .x = planes,
                         .w = w + (first * w_stride),
                         .w_stride = w_stride,
                         .bias = bias != nullptr ? bias + earlier + first : nullptr,
                         .rectifies = rectifies,
                         .out = sums,
                         .out_stride = sums_stride(),
                         .length = ((rows - 1) * boxes_.pitch()) + columns}
          .compute(count);
      for (int64_t c = 0; c < count; ++c) {
        T* out = operands.out + start + (c * area) + pixel;
        copy_pixels<T>({out, rows, columns, row_stride, boxes_.width.out_step},
                       {sums + (c * sums_stride()), rows, columns, boxes_.pitch()});
      }
    }
    if (rectifies || (operands.residual == nullptr && activation_ == FR_ACTIVATION_NONE)) return;
    for (int64_t c = 0; c < count; ++c) finish(operands, start + (c * area), box);
  }

  // The residual and the activation, for the box of the channel that begins at element `start`.
  void finish(const ConvOperands<T>& operands, int64_t start, const NchwTile& box) const {
    const int64_t length = boxes_.width.out_length;
    const int64_t rows = box.rows.end - box.rows.begin;
    const int64_t columns = box.columns.end - box.columns.begin;
    const int64_t joined = columns == length ? rows : 1;
    const int64_t corner = start + (box.rows.begin * length) + box.columns.begin;
    const Epilogue<T> epilogue = {.residual = {operands.residual, 0, 0, length},
                                  .activation = activation_};
    epilogue.apply({operands.out + corner, rows / joined, columns * joined, length}, 0, corner);
  }

  Convolution conv_;
  int64_t activation_;
  NchwTiling boxes_;
  int64_t plane_stride_;
  int64_t bands_;
  std::vector<std::vector<NchwTerm>> terms_;  // For each phase of the output.
};

}  // namespace

bool suits_nchw(const Convolution& conv) {
  constexpr int64_t kMaxStride = 4;
  constexpr int64_t kMaxReach = 1024;
  constexpr int64_t kMaxPlanes = 512;
  constexpr int64_t kFewestPlaces = 32;
  const auto is_modest = [](const WindowAxis& axis) {
    return axis.stride <= kMaxStride && axis.dilation <= kMaxReach / axis.taps;
  };
  if (conv.window.axes[0] != WindowAxis{} || !std::ranges::all_of(conv.window.axes, is_modest))
    return false;
  const NchwTiling boxes(conv);
  return conv.in_channels * boxes.x_phases() <= kMaxPlanes && boxes.places() >= kFewestPlaces &&
         boxes.plane_size() <= 4 * boxes.places();
}

double nchw_cost(const Convolution& conv) {
  constexpr double kCostOfBox = 12000;
  const double cost_of_multiplication = current_simd() == Simd::kAvx512 ? 1.15 : 1.25;
  const NchwTiling boxes(conv);
  const auto real = [](int64_t count) { return static_cast<double>(count); };
  const double waste = real(ceil_div(boxes.span(), 16) * 16) / real(boxes.places());
  return (conv.multiplications() * waste * cost_of_multiplication) +
         (real(conv.batch * conv.groups * boxes.count()) * kCostOfBox);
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
