// The microkernel of NCHW convolution, which is a weighted sum of shifted planes. nchw_tiling.h
// defines a plane.
#pragma once

#include <cstdint>
#include <limits>
#include <span>

#include "funcs/base/simd_vector.h"

namespace ferrule::cpu {

// The output channels to compute at once.
inline constexpr int kNchwChannels = 6;

// The microkernel works in whole vectors, so it may read and write this many elements past the end.
inline constexpr int64_t kNchwOverrun = 128;

// The offsets of the pixels and the weight for one input channel at one tap.
struct NchwTerm {
  int64_t x;
  int64_t w;
};

// out[c][i] = bias[c] + the sum over the terms of w[c][term.w] * x[term.x + i], for i below length.
template <class T>
struct NchwMicrokernel {
  std::span<const NchwTerm> terms;
  const T* x;
  const T* w;
  int64_t w_stride;
  const T* bias;      // May be null.
  bool applies_relu;  // Whether to apply relu.
  T* out;
  int64_t out_stride;
  int64_t length;

  void compute(int64_t channels) const {
    with_vector_width([&]<int Bytes>() { NchwMicrokernel(*this).dispatch<Bytes>(channels); });
  }

 private:
  template <int Bytes, int Channels = kNchwChannels>
  void dispatch(int64_t channels) const {
    // As many vectors as keep their accumulators in 16 registers, or in AVX-512's 32.
    constexpr int kVectors = Channels <= 2 ? 8 / Channels : (Channels <= 4 ? 3 : 2);
    constexpr int64_t kStep = kVectors * sizeof(Vector<T, Bytes>) / sizeof(T);
    if (channels == Channels) {
      int64_t i = 0;
      if constexpr (Bytes == 64 && Channels > 1) {
        for (; i + kStep < length; i += 2 * kStep)
          compute_vectors<Bytes, Channels, 2 * kVectors>(i);
      }
      for (; i < length; i += kStep) compute_vectors<Bytes, Channels, kVectors>(i);
    } else if constexpr (Channels > 1) {
      dispatch<Bytes, Channels - 1>(channels);
    }
  }

  template <int Bytes, int Channels, int Vectors>
  void compute_vectors(int64_t first) const {
    using Lanes = Vector<T, Bytes>;
    Lanes sums[Channels][Vectors];
    unrolled<Channels>([&](int c) { unrolled<Vectors>([&](int j) { sums[c][j] = Lanes{}; }); });
    for (const NchwTerm& term : terms) {
      const auto* pixels = reinterpret_cast<const Lanes*>(x + first + term.x);
      unrolled<Channels>([&](int c) {
        unrolled<Vectors>([&](int j) { sums[c][j] += w[(c * w_stride) + term.w] * pixels[j]; });
      });
    }
    const Lanes floor = Lanes{} + (applies_relu ? T{} : -std::numeric_limits<T>::infinity());
    unrolled<Channels>([&](int c) {
      const T addend = bias != nullptr ? bias[c] : T{};
      auto* to = reinterpret_cast<Lanes*>(out + (c * out_stride) + first);
      unrolled<Vectors>([&](int j) {
        const Lanes sum = sums[c][j] + addend;
        to[j] = sum < floor ? floor : sum;
      });
    });
  }
};

}  // namespace ferrule::cpu
