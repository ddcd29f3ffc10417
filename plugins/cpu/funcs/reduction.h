// Reducing over any axes. An op supplies two contiguous loops, and one driver feeds them.
#pragma once

#include <ferrule/extension.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "funcs/fold.h"
#include "funcs/simd.h"

namespace ferrule::cpu {

struct Reducer {
  // Sets `*out` to the reduction of `count` contiguous elements.
  void (*fold_run)(void* out, const void* x, int64_t count);

  // Sets out[i] to the reduction of column i. Rows are contiguous and `row_stride` bytes apart.
  // `out` may be the first row if there are two.
  void (*fold_rows)(void* out, const std::byte* x, int64_t row_stride, int64_t rows,
                    int64_t columns);
};

// The order of the operations depends on the layout, but never on the number of threads.
void run_reduction(const FrTensor& out, const FrTensor& x, uint64_t axes, const Reducer& reducer);

template <class Op, class T>
void fold_run(void* out, const void* x, int64_t count) {
  *static_cast<T*>(out) = with_simd<T>(
      [=] { return fold<Op>(count, [=](int64_t i) { return static_cast<const T*>(x)[i]; }); });
}

template <class Op, class T>
void fold_rows(void* out, const std::byte* x, int64_t row_stride, int64_t rows, int64_t columns) {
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
inline constexpr Reducer kReducer = {fold_run<Op, T>, fold_rows<Op, T>};

}  // namespace ferrule::cpu
