// Copies of small blocks of an image, whose rows are too short to repay a call to memcpy.
#pragma once

#include <cstddef>
#include <cstdint>
#include <utility>

#include "funcs/base/matrix.h"
#include "funcs/base/simd_vector.h"
#include "funcs/nn/window.h"

namespace ferrule::cpu {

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

// Rows must not be empty. On at most one side, their elements may be strided.
template <class T>
void copy_pixels(const Matrix<T>& to, const Matrix<const T>& from) {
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
