/* Like most matrix units, this one wants dense operands. It declares no strides, and so the runtime
 * copies any view that is not dense, and this file need not know. */
#include <ferrule/kernels/matmul_kernel.h>

#include "funcs/dtypes.h"
#include "funcs/launch.h"

#define TILE 256

/* Defines the program `name`. It sums TILE columns of the result at a time, in the type Total. */
#define MATMUL(name, T, Total)                                                                 \
  static void name(Job* job) {                                                                 \
    const Sizes size = sizes_of(job);                                                          \
    for (int64_t row = 0; row < size.batch * size.rows; ++row) {                               \
      T* out = (T*)job->views[0].data + row * size.columns;                                    \
      const T* a = (const T*)job->views[1].data + row * size.depth;                            \
      const T* b = (const T*)job->views[2].data + row / size.rows * size.depth * size.columns; \
      for (int64_t first = 0; first < size.columns; first += TILE) {                           \
        const int64_t width = size.columns - first < TILE ? size.columns - first : TILE;       \
        Total totals[TILE] = {0};                                                              \
        for (int64_t k = 0; k < size.depth; ++k) {                                             \
          const T* b_row = b + k * size.columns + first;                                       \
          for (int64_t j = 0; j < width; ++j) totals[j] += (Total)a[k] * b_row[j];             \
        }                                                                                      \
        for (int64_t j = 0; j < width; ++j) out[first + j] = (T)totals[j];                     \
      }                                                                                        \
    }                                                                                          \
  }

typedef struct Sizes {
  int64_t batch, rows, depth, columns;
} Sizes;

static Sizes sizes_of(const Job* job) {
  const View* a = &job->views[1];
  const View* b = &job->views[2];
  Sizes size = {1, a->shape[a->rank - 2], a->shape[a->rank - 1], b->shape[b->rank - 1]};
  for (int32_t axis = 0; axis < a->rank - 2; ++axis) size.batch *= a->shape[axis];
  return size;
}

MATMUL(matmul_f32, f32, double)
MATMUL(matmul_i64, u64, u64)

FrCode fr_matmul_kernel(const FrCall* call, FrError* error) {
  const Program program = call->inputs[0]->dtype == FR_FLOAT32 ? matmul_f32 : matmul_i64;
  return npu_launch(call, program, NULL, error);
}

FR_REGISTER_KERNELS(matmul, registry) { FR_ADD_KERNEL(registry, matmul, NUMBERS, 0); }
