// A convolution on row-major images, with vectors along the pixels, so that it needs neither a
// change of order nor many channels. The rows of a plane are computed as one, and what falls
// between them is dropped.
#pragma once

#include <algorithm>
#include <utility>
#include <vector>

#include "engine/convolution.h"
#include "engine/planar_boxes.h"
#include "engine/planar_loops.h"
#include "funcs/dtypes.h"
#include "funcs/memory.h"

namespace ferrule::cpu::engine {

template <class T>
class PlanarLayer {
 public:
  PlanarLayer(const Layer& layer, View w)
      : layer_(layer),
        w_(std::move(w)),
        boxes_(layer.conv),
        // An odd number of lines keeps the planes out of each other's sets of the cache.
        plane_stride_((ceil_div(boxes_.plane_size(), kLine) | 1) * kLine),
        bands_(ceil_div(layer.conv.out_channels, kPlanarChannels)),
        terms_(boxes_.out_phases()),
        // The commonest activation is done in registers, unless the residual must come first.
        rectifies_(layer.activation == FR_ACTIVATION_RELU && layer.residual.slot < 0) {
    const Convolution& conv = layer.conv;
    for (int64_t channel = 0; channel < conv.in_channels; ++channel) {
      int64_t weight = channel * conv.window.taps() * (conv.transposed ? conv.out_channels : 1);
      for (const PlanarAxis::Tap& down : boxes_.height.taps) {
        for (const PlanarAxis::Tap& across : boxes_.width.taps) {
          const int64_t plane = plane_at(channel, boxes_.x_phase(down.x_phase, across.x_phase));
          terms_[boxes_.out_phase(down.out_phase, across.out_phase)].push_back(
              {plane + (down.shift * boxes_.pitch()) + across.shift, weight++});
        }
      }
    }
  }

  void operator()(const Frame& frame) const {
    const Convolution& conv = layer_.conv;
    const int64_t work = boxes_.places() * ceil_div(conv.in_channels * conv.window.taps(), 4);
    parallel_for(conv.batch * conv.groups * boxes_.count() * bands_, work,
                 [&](int64_t begin, int64_t end) { compute(frame, begin, end); });
  }

 private:
  static constexpr int64_t kLine = kCacheLine / sizeof(T);

  [[nodiscard]] int64_t plane_at(int64_t channel, int64_t phase) const {
    return ((channel * boxes_.x_phases()) + phase) * plane_stride_;
  }

  [[nodiscard]] int64_t sums_stride() const { return plane_stride_ + kPlanarSlack; }

  [[nodiscard]] bool has_padding() const {
    const auto is_padded = [](const WindowAxis& axis) {
      return axis.pad_before > 0 || axis.pad_after > 0;
    };
    return layer_.conv.transposed || std::ranges::any_of(layer_.conv.window.axes, is_padded);
  }

  // The parts are counted by image, which is one group of one item, then by box, and then by band
  // of output channels.
  void compute(const Frame& frame, int64_t part, int64_t end) const {
    const Convolution& conv = layer_.conv;
    const int64_t size = plane_at(conv.in_channels, 0) + kPlanarSlack;
    const Workspace<T> memory(size + (kPlanarChannels * sums_stride()));
    T* planes = memory.data();
    const int64_t boxes = boxes_.count();
    PlanarBox box{};
    for (bool is_first = true; part < end; is_first = false) {
      const int64_t image = part / bands_ / boxes;
      if (is_first || boxes > 1) {
        box = boxes_.box(part / bands_ % boxes);
        if (is_first || has_padding()) std::fill_n(planes, size, T{});
      }
      load(planes, frame.data<T>(layer_.x) + (image * conv.in_channels * conv.x_pixels()), box);
      for (int64_t band = part % bands_; band < bands_ && part < end; ++band, ++part)
        compute_band(frame, planes, planes + size, box, image, band);
    }
  }

  void load(T* planes, const T* x, const PlanarBox& box) const {
    const int64_t row_stride = boxes_.height.x_step * boxes_.width.x_length;
    for (int64_t channel = 0; channel < layer_.conv.in_channels; ++channel) {
      for (const auto& [phase, place, pixel, rows, columns] : box.reads) {
        copy_places<T>({planes + plane_at(channel, phase) + place, rows, columns, boxes_.pitch()},
                       {x + pixel, rows, columns, row_stride, boxes_.width.x_step});
      }
      x += layer_.conv.x_pixels();
    }
  }

  void compute_band(const Frame& frame, const T* planes, T* sums, const PlanarBox& box,
                    int64_t image, int64_t band) const {
    const Convolution& conv = layer_.conv;
    const int64_t first = band * conv.out_channels / bands_;
    const int64_t count = ((band + 1) * conv.out_channels / bands_) - first;
    const int64_t earlier =
        image % conv.groups * conv.out_channels;  // The channels of other groups.
    const int64_t w_stride = conv.window.taps() * (conv.transposed ? 1 : conv.in_channels);
    const T* w = frame.data<T>(w_) + (earlier * conv.in_channels * conv.window.taps());
    const T* bias = frame.data<T>(layer_.bias);
    const int64_t area = conv.out_pixels();
    const int64_t start = ((image * conv.out_channels) + first) * area;
    const int64_t row_stride = boxes_.height.out_step * boxes_.width.out_length;
    for (const auto& [phase, place, pixel, rows, columns] : box.writes) {
      PlanarSums<T>{.terms = terms_[phase],
                    .x = planes,
                    .w = w + (first * w_stride),
                    .w_stride = w_stride,
                    .bias = bias != nullptr ? bias + earlier + first : nullptr,
                    .rectifies = rectifies_,
                    .out = sums,
                    .out_stride = sums_stride(),
                    .length = ((rows - 1) * boxes_.pitch()) + columns}
          .compute(count);
      for (int64_t c = 0; c < count; ++c) {
        T* out = frame.data<T>(layer_.out) + start + (c * area) + pixel;
        copy_places<T>({out, rows, columns, row_stride, boxes_.width.out_step},
                       {sums + (c * sums_stride()), rows, columns, boxes_.pitch()});
      }
    }
    if (rectifies_ || (layer_.residual.slot < 0 && layer_.activation == FR_ACTIVATION_NONE)) return;
    for (int64_t c = 0; c < count; ++c) finish(frame, start + (c * area), box);
  }

  // The residual and the activation, for the box of the channel that begins at element `start`.
  void finish(const Frame& frame, int64_t start, const PlanarBox& box) const {
    const int64_t length = boxes_.width.out_length;
    const int64_t rows = box.rows.end - box.rows.begin;
    const int64_t columns = box.columns.end - box.columns.begin;
    const int64_t joined = columns == length ? rows : 1;
    const int64_t corner = start + (box.rows.begin * length) + box.columns.begin;
    const Epilogue<T> epilogue = {.residual = {frame.data<T>(layer_.residual), 0, 0, length},
                                  .activation = layer_.activation};
    epilogue.apply({frame.data<T>(layer_.out) + corner, rows / joined, columns * joined, length}, 0,
                   corner);
  }

  Layer layer_;
  View w_;
  PlanarBoxes boxes_;
  int64_t plane_stride_;
  int64_t bands_;
  std::vector<std::vector<PlanarTerm>> terms_;  // For each phase of the output.
  bool rectifies_;
};

inline bool suits_planar(const Convolution& conv) {
  constexpr int64_t kMaxStride = 4;
  constexpr int64_t kMaxReach = 1024;
  constexpr int64_t kMaxPlanes = 512;
  constexpr int64_t kFewestPlaces = 32;
  const auto is_modest = [](const WindowAxis& axis) {
    return axis.stride <= kMaxStride && axis.dilation <= kMaxReach / axis.taps;
  };
  if (conv.window.axes[0] != WindowAxis{} || !std::ranges::all_of(conv.window.axes, is_modest))
    return false;
  const PlanarBoxes boxes(conv);
  return conv.in_channels * boxes.x_phases() <= kMaxPlanes && boxes.places() >= kFewestPlaces &&
         boxes.plane_size() <= 4 * boxes.places();
}

// Whether it is faster than another way, together with making x channels-last and the result
// row-major.
inline bool planar_beats_reordering(const Convolution& conv) {
  // In multiplications of the channels-last methods.
  constexpr double kCostOfProduct = 1.25;
  constexpr double kCostOfMove = 25;
  const PlanarBoxes boxes(conv);
  const auto real = [](int64_t count) { return static_cast<double>(count); };
  const double waste = real(ceil_div(boxes.span(), 16) * 16) / real(boxes.places());
  const double products = real(conv.in_channels * conv.out_channels) *
                          real(conv.window.taps() * conv.window.positions());
  const double moves =
      real((conv.in_channels * conv.x_pixels()) + (conv.out_channels * conv.out_pixels()));
  return products * waste * kCostOfProduct < products + (moves * kCostOfMove);
}

inline void lower_planar(Builder& builder, const Layer& layer, const FrTensor& w) {
  Reals::dispatch(w.dtype, [&]<class T>() {
    builder.add(PlanarLayer<T>(layer, builder.read(&w, Order::kRowMajor)));
  });
}

}  // namespace ferrule::cpu::engine
