// Reducing over any axes. An op supplies two contiguous loops, and one driver feeds them.
#pragma once

#include <ferrule/extension.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "funcs/fold.h"
#include "funcs/simd.h"

namespace ferrule::cpu {

// Reduces a matrix whose rows are contiguous and `row_stride` bytes apart, into contiguous results.
using FoldLoop = void (*)(void* out, const std::byte* x, int64_t row_stride, int64_t rows,
                          int64_t columns);

struct Reducer {
  FoldLoop fold_each_row;
  FoldLoop fold_each_column;  // `out` may be the first row, if there is more than one.
};

// The order of the operations depends on the layout, but never on the number of threads.
void run_reduction(const FrTensor& out, const FrTensor& x, uint64_t axes, const Reducer& reducer);

template <class Op, class T>
void fold_each_row(void* out, const std::byte* x, int64_t row_stride, int64_t rows,
                   int64_t columns) {
  with_simd<T>([=] {
    for (int64_t row = 0; row < rows; ++row) {
      const auto* terms = reinterpret_cast<const T*>(x + (row * row_stride));
      static_cast<T*>(out)[row] = fold<Op>(columns, [=](int64_t i) { return terms[i]; });
    }
  });
}

template <class Op, class T>
void fold_each_column(void* out, const std::byte* x, int64_t row_stride, int64_t rows,
                      int64_t columns) {
  with_simd<T>([=] {
    auto* totals = static_cast<T*>(out);
    const auto* so_far = reinterpret_cast<const T*>(x);
    if (rows == 1) std::copy_n(so_far, columns, totals);
    for (int64_t row = 1; row < rows; ++row, so_far = totals) {
      const auto* next = reinterpret_cast<const T*>(x + (row * row_stride));
      CPU_INDEPENDENT
      for (int64_t i = 0; i < columns; ++i) totals[i] = Op{}(so_far[i], next[i]);
    }
  });
}

template <class Op, class T>
inline constexpr Reducer kReducer = {fold_each_row<Op, T>, fold_each_column<Op, T>};

}  // namespace ferrule::cpu
