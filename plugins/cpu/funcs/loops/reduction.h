// Reductions over any axes. An op supplies two contiguous inner loops, and one driver handles
// strides and threads.
#pragma once

#include <ferrule/extension.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "funcs/base/simd.h"
#include "funcs/loops/pairwise_reduce.h"

namespace ferrule::cpu {

// Reduces a matrix whose rows are contiguous and `row_stride` bytes apart, into contiguous results.
using ReduceLoop = void (*)(void* out, const std::byte* x, int64_t row_stride, int64_t rows,
                            int64_t columns);

struct Reducer {
  ReduceLoop reduce_each_row;
  ReduceLoop reduce_each_column;  // `out` may be the first row, if there is more than one.
};

// The order of the operations depends on the layout, but never on the number of threads.
void run_reduction(const FrTensor& out, const FrTensor& x, uint64_t axes, const Reducer& reducer);

template <class Op, class T>
void reduce_each_row(void* out, const std::byte* x, int64_t row_stride, int64_t rows,
                     int64_t columns) {
  with_simd_if<!Complex<T>>([=] {
    for (int64_t row = 0; row < rows; ++row) {
      const auto* terms = reinterpret_cast<const T*>(x + (row * row_stride));
      static_cast<T*>(out)[row] = pairwise_reduce<Op>(columns, [=](int64_t i) { return terms[i]; });
    }
  });
}

// reduce_each_column combines this many rows pairwise before it adds them to the totals.
inline constexpr int64_t kRowsAtOnce = 4;

template <class Op, class T>
void reduce_each_column(void* out, const std::byte* x, int64_t row_stride, int64_t rows,
                        int64_t columns) {
  with_simd<T>([=] {
    auto* totals = static_cast<T*>(out);
    const auto* previous = reinterpret_cast<const T*>(x);
    if (rows == 1) std::copy_n(previous, columns, totals);
    int64_t next = 1;
    const auto accumulate = [&]<int64_t Count>() {
      for (; next + Count <= rows; next += Count, previous = totals) {
        CPU_IVDEP
        for (int64_t i = 0; i < columns; ++i) {
          const auto term = [&](int64_t at) { return reinterpret_cast<const T*>(x + at)[i]; };
          totals[i] =
              Op{}(previous[i], reduce_tree<Op, Count>(next * row_stride, row_stride, term));
        }
      }
    };
    accumulate.template operator()<kRowsAtOnce>();
    accumulate.template operator()<1>();
  });
}

template <class Op, class T>
inline constexpr Reducer kReducer = {reduce_each_row<Op, T>, reduce_each_column<Op, T>};

}  // namespace ferrule::cpu
