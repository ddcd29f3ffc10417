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
  with_simd_if<!Complex<T>>([=] {
    for (int64_t row = 0; row < rows; ++row) {
      const auto* terms = reinterpret_cast<const T*>(x + (row * row_stride));
      static_cast<T*>(out)[row] = fold<Op>(columns, [=](int64_t i) { return terms[i]; });
    }
  });
}

// fold_each_column combines so many rows pairwise before they join the totals.
inline constexpr int64_t kRowsAtOnce = 4;

template <class Op, class T>
void fold_each_column(void* out, const std::byte* x, int64_t row_stride, int64_t rows,
                      int64_t columns) {
  with_simd<T>([=] {
    auto* totals = static_cast<T*>(out);
    const auto* so_far = reinterpret_cast<const T*>(x);
    if (rows == 1) std::copy_n(so_far, columns, totals);
    int64_t next = 1;
    const auto join = [&]<int64_t Count>() {
      for (; next + Count <= rows; next += Count, so_far = totals) {
        CPU_INDEPENDENT
        for (int64_t i = 0; i < columns; ++i) {
          const auto term = [&](int64_t at) { return reinterpret_cast<const T*>(x + at)[i]; };
          totals[i] = Op{}(so_far[i], fold_tree<Op, Count>(next * row_stride, row_stride, term));
        }
      }
    };
    join.template operator()<kRowsAtOnce>();
    join.template operator()<1>();
  });
}

template <class Op, class T>
inline constexpr Reducer kReducer = {fold_each_row<Op, T>, fold_each_column<Op, T>};

}  // namespace ferrule::cpu
