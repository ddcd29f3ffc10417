// A tiled matmul, for what cuBLAS does not support. Each block computes one tile of one result.
#pragma once

#include "offset_calculator.h"
#include "ops.h"

namespace gpu {

template <class IndexSpace, class T>
struct Matmul {
  struct Arguments {
    OffsetCalculator<IndexSpace, 3> batch;  // The output, a and b.
    MatmulShape product;
  };

  static void run(const Arguments& arguments) {
    __shared__ OpMath<T> a_tile[kTile][kTile], b_tile[kTile][kTile];
    const MatmulShape& p = arguments.product;
    const i64 across = (p.n + kTile - 1) / kTile, tile = blockIdx.x % p.tiles;
    const int y = threadIdx.x / kTile, x = threadIdx.x % kTile;
    const i64 row = tile / across * kTile + y, column = tile % across * kTile + x;
    const auto at = arguments.batch.offsets_of(blockIdx.x / p.tiles);
    const T* a = arguments.batch.template element<T>(1, at);
    const T* b = arguments.batch.template element<T>(2, at);

    OpMath<T> total{};
    for (i64 k = 0; k < p.k; k += kTile) {
      const bool in_a = row < p.m && k + x < p.k, in_b = k + y < p.k && column < p.n;
      a_tile[y][x] = in_a ? upcast(a[row * p.a_row + (k + x) * p.a_column]) : OpMath<T>{};
      b_tile[y][x] = in_b ? upcast(b[(k + y) * p.b_row + column * p.b_column]) : OpMath<T>{};
      __syncthreads();
#pragma unroll
      for (int i = 0; i < kTile; ++i) total = plus(total, times(a_tile[y][i], b_tile[i][x]));
      __syncthreads();
    }
    if (row < p.m && column < p.n) {
      arguments.batch.template element<T>(0, at)[row * p.n + column] = convert<T>(total);
    }
  }
};

}  // namespace gpu
