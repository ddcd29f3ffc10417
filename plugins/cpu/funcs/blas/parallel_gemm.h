// Divides one GEMM among the threads, along any of its three dimensions.
#pragma once

#include <cstdint>

#include "funcs/base/matrix.h"
#include "funcs/base/memory.h"
#include "funcs/base/parallel.h"
#include "funcs/math/arithmetic.h"

namespace ferrule::cpu {

// The dimensions of one thread's share of a GEMM.
struct Share {
  int64_t rows;
  int64_t columns;
  int64_t depth;
};

// Each thread calls `serial_gemm` on its share. If k is split, the partial sums are then added in
// order.
template <class T, class W, class SerialGemm>
void parallel_gemm(const GemmArgs<T, W>& whole, const Share& share, const SerialGemm& serial_gemm) {
  const Matrix<T>& c = whole.c;
  const int64_t across = ceil_div(c.columns, share.columns);
  const int64_t tiles = ceil_div(c.rows, share.rows) * across;
  const int64_t layers = ceil_div(whole.a.columns, share.depth);
  const Workspace<T> partial_sums((layers - 1) * c.rows * c.columns);
  const auto sums_of = [&](int64_t layer) -> Matrix<T> {
    if (layer == 0) return c;
    return {partial_sums.data() + ((layer - 1) * c.rows * c.columns), c.rows, c.columns, c.columns};
  };

  parallel_for(layers * tiles, kGrainSize, [&](int64_t begin, int64_t end) {
    for (int64_t index = begin; index < end; ++index) {
      const int64_t layer = index / tiles;
      const int64_t i = index % tiles / across * share.rows;
      const int64_t j = index % across * share.columns;
      const int64_t k = layer * share.depth;
      serial_gemm(GemmArgs<T, W>{
          .a = whole.a.row_range(i, share.rows).column_range(k, share.depth),
          .b = whole.b.row_range(k, share.depth).column_range(j, share.columns),
          .c = sums_of(layer).row_range(i, share.rows).column_range(j, share.columns),
          .accumulate = whole.accumulate && layer == 0});
    }
  });
  if (layers == 1) return;
  parallel_for_2d(c.rows, c.columns, layers, [&](int64_t i, int64_t begin, int64_t end) {
    for (int64_t layer = 1; layer < layers; ++layer) {
      const Matrix<T> sums = sums_of(layer);
      for (int64_t j = begin; j < end; ++j) c(i, j) = Add{}(c(i, j), sums(i, j));
    }
  });
}

}  // namespace ferrule::cpu
