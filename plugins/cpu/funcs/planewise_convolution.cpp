#include "funcs/planewise_convolution.h"

#include <algorithm>
#include <span>
#include <vector>

#include "funcs/parallel.h"
#include "funcs/tensor.h"
#include "funcs/vectors.h"

namespace ferrule::cpu {
namespace {

// Vectors of sums that stay in registers while the taps go by.
constexpr int kSums = 8;

// The most elements by which a last round of sums passes the end, at any SIMD level.
constexpr int64_t kOverrun = kSums * 16;

// sums[i] = bias + the sum over the taps of weights[tap] * plane[i + offsets[tap]]
template <class T>
void correlate(T* sums, int64_t count, const T* plane, std::span<const int64_t> offsets,
               const T* weights, T bias) {
  with_vectors([=]<int Bytes>() {
    using Lanes = Vector<T, Bytes>;
    constexpr int64_t kStep = kSums * sizeof(Lanes) / sizeof(T);
    for (int64_t first = 0; first < count; first += kStep) {
      Lanes totals[kSums];
      unrolled<kSums>([&](int i) { totals[i] = Lanes{} + bias; });
      for (size_t tap = 0; tap < offsets.size(); ++tap) {
        const auto* seen = reinterpret_cast<const Lanes*>(plane + first + offsets[tap]);
        unrolled<kSums>([&](int i) { totals[i] += weights[tap] * seen[i]; });
      }
      unrolled<kSums>([&](int i) { reinterpret_cast<Lanes*>(sums + first)[i] = totals[i]; });
    }
  });
}

template <class T>
void copy_rows(T* to, int64_t to_stride, const T* from, int64_t from_stride, int64_t rows,
               int64_t columns) {
  for (int64_t row = 0; row < rows; ++row) {
    std::copy_n(from + (row * from_stride), columns, to + (row * to_stride));
  }
}

bool is_planewise(const Convolution& conv) {
  // With more padding than pixels, the padded plane would be mostly waste.
  const auto is_plain = [](const WindowAxis& axis) {
    return axis.stride == 1 && axis.pad_before + axis.pad_after <= 2 * axis.pixels;
  };
  return conv.in_channels == 1 && conv.out_channels <= 4 && conv.window.axes[0] == WindowAxis{} &&
         std::ranges::all_of(conv.window.axes, is_plain);
}

}  // namespace

// In a padded plane that is read as one long row, each tap is at a fixed distance from its
// position. The sums at positions where the window wraps round are computed and dropped.
template <class T>
bool convolve_planewise(const FrCall& call, const Convolution& conv) {
  if (!is_planewise(conv)) return false;
  const Window& window = conv.window;
  const WindowAxis& down = window.axes[1];
  const WindowAxis& across = window.axes[2];
  const int64_t width = across.pad_before + across.pixels + across.pad_after;
  const int64_t height = down.pad_before + down.pixels + down.pad_after;
  const int64_t count = ((down.positions - 1) * width) + across.positions;
  std::vector<int64_t> offsets;
  for (int64_t tap = 0; tap < window.taps(); ++tap) {
    offsets.push_back((tap / across.taps * down.dilation * width) +
                      (tap % across.taps * across.dilation));
  }

  const T* bias = optional_input<T>(call, 2);
  const int64_t work = conv.out_channels * count * (2 + (window.taps() / 4));
  parallel_for(conv.batch * conv.groups, work, [&](int64_t begin, int64_t end) {
    std::vector<T> padded((height * width) + kOverrun);
    std::vector<T> sums(count + kOverrun);
    for (int64_t image = begin; image < end; ++image) {
      copy_rows(&padded[(down.pad_before * width) + across.pad_before], width,
                data<T>(*call.inputs[0]) + (image * window.pixels()), across.pixels, down.pixels,
                across.pixels);
      for (int64_t m = 0; m < conv.out_channels; ++m) {
        const int64_t channel = (image % conv.groups * conv.out_channels) + m;
        correlate<T>(sums.data(), count, padded.data(), offsets,
                     data<T>(*call.inputs[1]) + (channel * window.taps()),
                     bias != nullptr ? bias[channel] : T{});
        T* out =
            data<T>(*call.outputs[0]) + (((image * conv.out_channels) + m) * window.positions());
        copy_rows(out, across.positions, sums.data(), width, down.positions, across.positions);
      }
    }
  });
  return true;
}

template bool convolve_planewise<float>(const FrCall&, const Convolution&);
template bool convolve_planewise<double>(const FrCall&, const Convolution&);

}  // namespace ferrule::cpu
