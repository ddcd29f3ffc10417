// The matrix products that cuBLAS does not do. A block takes one tile of one result.
#pragma once

#include "ops.h"
#include "walk.h"

namespace gpu {

template <class Space, class T>
struct Matmul {
  struct Arguments {
    Walk<Space, 3> batch;  // The output, a and b.
    Product product;
  };

  static void run(const Arguments& arguments) {
    __shared__ Wide<T> a_tile[kTile][kTile], b_tile[kTile][kTile];
    const Product& p = arguments.product;
    const i64 across = (p.n + kTile - 1) / kTile, tile = blockIdx.x % p.tiles;
    const int y = threadIdx.x / kTile, x = threadIdx.x % kTile;
    const i64 row = tile / across * kTile + y, column = tile % across * kTile + x;
    const auto at = arguments.batch.locate(blockIdx.x / p.tiles);
    const T* a = arguments.batch.template element<T>(1, at);
    const T* b = arguments.batch.template element<T>(2, at);

    Wide<T> total{};
    for (i64 k = 0; k < p.k; k += kTile) {
      const bool in_a = row < p.m && k + x < p.k, in_b = k + y < p.k && column < p.n;
      a_tile[y][x] = in_a ? widen(a[row * p.a_row + (k + x) * p.a_column]) : Wide<T>{};
      b_tile[y][x] = in_b ? widen(b[(k + y) * p.b_row + column * p.b_column]) : Wide<T>{};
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
