/* Like most matrix units, this one needs contiguous operands. The kernel does not declare strided
 * tensors, so the runtime copies any non-contiguous view before calling it. */
#include <ferrule/kernels/matmul_kernel.h>

#include "funcs/dtypes.h"
#include "funcs/launch.h"

#define TILE 256

enum { OUT, A, B };

/* Up to TILE adjacent elements of one row of the result. The offsets are in elements. */
typedef struct Tile {
  int64_t out, a, b;
  int64_t width, depth, columns;
} Tile;

/* Defines `name`, which computes one tile and accumulates in the type Total. */
#define TILE_FUNCTION(name, T, Total)                                                              \
  static void name(const Job* job, Tile tile) {                                                    \
    const T* a = (const T*)job->views[A].data + tile.a;                                            \
    const T* b = (const T*)job->views[B].data + tile.b;                                            \
    Total totals[TILE] = {0};                                                                      \
    for (int64_t k = 0; k < tile.depth; ++k) {                                                     \
      for (int64_t j = 0; j < tile.width; ++j) totals[j] += (Total)a[k] * b[k * tile.columns + j]; \
    }                                                                                              \
    for (int64_t j = 0; j < tile.width; ++j) {                                                     \
      ((T*)job->views[OUT].data)[tile.out + j] = (T)totals[j];                                     \
    }                                                                                              \
  }

TILE_FUNCTION(tile_f32, f32, double)
TILE_FUNCTION(tile_i64, u64, u64)

static void matmul(Job* job) {
  const View* a = &job->views[A];
  const int64_t rows = a->shape[a->rank - 2];
  const int64_t depth = a->shape[a->rank - 1];
  const int64_t columns = job->views[B].shape[a->rank - 1];
  int64_t batch = 1;
  for (int32_t axis = 0; axis < a->rank - 2; ++axis) batch *= a->shape[axis];

  for (int64_t row = 0; row < batch * rows; ++row) {
    for (int64_t first = 0; first < columns; first += TILE) {
      const Tile tile = {.out = row * columns + first,
                         .a = row * depth,
                         .b = row / rows * depth * columns + first,
                         .width = columns - first < TILE ? columns - first : TILE,
                         .depth = depth,
                         .columns = columns};
      (a->dtype == FR_FLOAT32 ? tile_f32 : tile_i64)(job, tile);
    }
  }
}

FrCode fr_matmul_kernel(const FrCall* call, FrError* error) {
  return npu_launch(call, matmul, NULL, error);
}

FR_REGISTER_KERNELS(matmul, registry) { FR_ADD_KERNEL(registry, matmul, NUMBERS, 0); }
