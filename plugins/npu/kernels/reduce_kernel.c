#include <ferrule/kernels/reduce_kernel.h>
#include <math.h>

#include "funcs/dtypes.h"
#include "funcs/launch.h"

/* Defines the row function `name`, which reduces one slice of x into each element of the output.
 * Its state is a view with the shape and strides of such a slice. */
#define REDUCTION(name, T, Total, start, expression)    \
  static void name##_row(const Row* row, void* state) { \
    Total total = *(Total*)state;                       \
    for (int64_t i = 0; i < row->length; ++i) {         \
      const T x = AT(T, row, 0, i);                     \
      total = (expression);                             \
    }                                                   \
    *(Total*)state = total;                             \
  }                                                     \
  static void name(const Row* row, void* state) {       \
    View* slice = state;                                \
    for (int64_t i = 0; i < row->length; ++i) {         \
      Total total = (start);                            \
      slice->data = ADDRESS(row, 1, i);                 \
      for_each_row(slice, 1, name##_row, &total);       \
      AT(T, row, 0, i) = (T)total;                      \
    }                                                   \
  }

/* Floats are added in double, so that long sums stay accurate. */
REDUCTION(sum_f32, f32, double, 0.0, total + x)
REDUCTION(sum_i64, u64, u64, 0, total + x)
REDUCTION(max_f32, f32, f32, -INFINITY, x > total || isnan(x) ? x : total)
REDUCTION(max_i64, i64, i64, INT64_MIN, x > total ? x : total)
REDUCTION(max_b8, b8, b8, 0, total | x)

/* The output's shape already shows which axes are reduced, so the attributes are not needed. */
static void reduce(Job* job) {
  const View* out = &job->views[0];
  View slice = job->views[1];
  for (int32_t axis = 0; axis < out->rank; ++axis) {
    if (out->shape[axis] > 1) slice.shape[axis] = 1;
  }
  for_each_row(job->views, 2, job->row, &slice);
}

FrCode fr_sum_kernel(const FrCall* call, FrError* error) {
  return npu_launch(call, reduce, call->inputs[0]->dtype == FR_FLOAT32 ? sum_f32 : sum_i64, error);
}

FrCode fr_max_kernel(const FrCall* call, FrError* error) {
  static const RowFunction rows[] = {max_f32, max_i64, max_b8};
  return npu_launch(call, reduce, rows[dtype_index(call->inputs[0]->dtype)], error);
}

FR_REGISTER_KERNELS(reduce, registry) {
  FR_ADD_KERNEL(registry, sum, NUMBERS, FR_STRIDED_INPUTS | FR_STRIDED_OUTPUTS);
  FR_ADD_KERNEL(registry, max, ALL_DTYPES, FR_STRIDED_INPUTS | FR_STRIDED_OUTPUTS);
}
