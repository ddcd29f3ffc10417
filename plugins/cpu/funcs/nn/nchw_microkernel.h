// The inner loops of a convolution on row-major images, which is a weighted sum of shifted planes.
#pragma once

#include <algorithm>
#include <cstdint>
#include <limits>
#include <span>
#include <utility>

#include "funcs/base/matrix.h"
#include "funcs/base/simd_vector.h"
#include "funcs/nn/window.h"

namespace ferrule::cpu {

// The output channels to compute at once.
inline constexpr int kNchwChannels = 6;

// Sums are computed in whole tiles, so up to this many more are read and written.
inline constexpr int64_t kNchwSlack = 128;

// Where one input channel at one tap finds its pixels and its weight.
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
  const T* bias;   // May be null.
  bool rectifies;  // Whether relu follows.
  T* out;
  int64_t out_stride;
  int64_t length;

  void compute(int64_t channels) const {
    with_vector_width([&]<int Bytes>() { NchwMicrokernel(*this).dispatch<Bytes>(channels); });
  }

 private:
  template <int Bytes, int Channels = kNchwChannels>
  void dispatch(int64_t channels) const {
    // As many vectors as leave their sums in registers.
    constexpr int kVectors = Channels <= 2 ? 8 / Channels : (Channels <= 4 ? 3 : 2);
    using Lanes = Vector<T, Bytes>;
    if (channels == Channels) {
      for (int64_t i = 0; i < length; i += kVectors * sizeof(Lanes) / sizeof(T))
        compute_tile<Bytes, Channels, kVectors>(i);
    } else if constexpr (Channels > 1) {
      dispatch<Bytes, Channels - 1>(channels);
    }
  }

  template <int Bytes, int Channels, int Vectors>
  void compute_tile(int64_t first) const {
    using Lanes = Vector<T, Bytes>;
    Lanes sums[Channels][Vectors];
    unrolled<Channels>([&](int c) { unrolled<Vectors>([&](int j) { sums[c][j] = Lanes{}; }); });
    for (const NchwTerm& term : terms) {
      const auto* pixels = reinterpret_cast<const Lanes*>(x + first + term.x);
      unrolled<Channels>([&](int c) {
        unrolled<Vectors>([&](int j) { sums[c][j] += w[(c * w_stride) + term.w] * pixels[j]; });
      });
    }
    const Lanes floor = Lanes{} + (rectifies ? T{} : -std::numeric_limits<T>::infinity());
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

// Copies contiguous rows by the widest vectors that fit. The last of a row overlaps the one before.
template <int Bytes, class T>
void copy_short_rows(Matrix<T> to, Matrix<const T> from) {
  using Lanes = Vector<T, Bytes>;
  constexpr int64_t kLanes = sizeof(Lanes) / sizeof(T);
  if constexpr (kLanes > 1) {
    if (to.columns < kLanes) return copy_short_rows<Bytes / 2>(to, from);
  }
  for (int64_t row = 0; row < to.rows; ++row) {
    const auto copy = [out = &to(row, 0), in = &from(row, 0)](int64_t i) {
      *reinterpret_cast<Lanes*>(out + i) = *reinterpret_cast<const Lanes*>(in + i);
    };
    for (int64_t i = 0; i < to.columns - kLanes; i += kLanes) copy(i);
    copy(to.columns - kLanes);
  }
}

// Takes the even elements of rows that have at least a vector of them. The second vector that is
// loaded begins an element early, so that nothing past the last of them is read.
template <int Bytes, class T, size_t... I>
void copy_even_elements(Matrix<T> to, Matrix<const T> from, std::index_sequence<I...> /*lanes*/) {
  using Lanes = Vector<T, Bytes>;
  constexpr int64_t kLanes = sizeof...(I);
  for (int64_t row = 0; row < to.rows; ++row) {
    const auto copy = [out = &to(row, 0), in = &from(row, 0)](int64_t i) {
      const Lanes low = *reinterpret_cast<const Lanes*>(in + (2 * i));
      const Lanes high = *reinterpret_cast<const Lanes*>(in + (2 * i) + kLanes - 1);
      *reinterpret_cast<Lanes*>(out + i) =
          Lanes{(2 * I < kLanes ? low[2 * I % kLanes] : high[((2 * I) + 1) % kLanes])...};
    };
    for (int64_t i = 0; i < to.columns - kLanes; i += kLanes) copy(i);
    copy(to.columns - kLanes);
  }
}

// Copies between an image and a plane. On one side, the elements of a row may be steps apart.
template <class T>
void copy_places(const Matrix<T>& to, const Matrix<const T>& from) {
  with_vector_width([&]<int Bytes>() {
    if (to.column_stride == 1 && from.column_stride == 1) return copy_short_rows<Bytes>(to, from);
    if constexpr (constexpr int64_t kLanes = sizeof(Vector<T, Bytes>) / sizeof(T); kLanes > 1) {
      if (from.column_stride == 2 && to.columns >= kLanes)
        return copy_even_elements<Bytes>(to, from, std::make_index_sequence<kLanes>{});
    }
    for (int64_t row = 0; row < to.rows; ++row) {
      T* out = &to(row, 0);
      const T* in = &from(row, 0);
      if (to.column_stride == 1) {
        for_each_step(to.columns, from.column_stride,
                      [=](int64_t i, int64_t at) { out[i] = in[at]; });
      } else {
        for_each_step(to.columns, to.column_stride,
                      [=](int64_t i, int64_t at) { out[at] = in[i]; });
      }
    }
  });
}

}  // namespace ferrule::cpu
