#include <ferrule/kernels/creation_kernel.h>
#include <string.h>

#include "funcs/dtypes.h"
#include "funcs/launch.h"

static void fill_row(const Row* row, void* state) {
  const Job* job = state;
  FrFillAttrs value;
  memcpy(&value, job->attrs, sizeof value);
  for (int64_t i = 0; i < row->length; ++i) {
    switch (job->views[0].dtype) {
      case FR_FLOAT32: AT(f32, row, 0, i) = (f32)value.real; break;
      case FR_INT64: AT(i64, row, 0, i) = value.integer; break;
      default: AT(b8, row, 0, i) = value.integer != 0;
    }
  }
}

/* The output has one axis, so this is its only row. */
static void arange_row(const Row* row, void* state) {
  const Job* job = state;
  FrArangeAttrs range;
  memcpy(&range, job->attrs, sizeof range);
  for (int64_t i = 0; i < row->length; ++i) {
    const i64 value = (i64)((u64)range.start + (u64)i * (u64)range.step);
    if (job->views[0].dtype == FR_FLOAT32) {
      AT(f32, row, 0, i) = (f32)value;
    } else {
      AT(i64, row, 0, i) = value;
    }
  }
}

FrCode fr_fill_kernel(const FrCall* call, FrError* error) {
  return npu_launch_rows(call, fill_row, error);
}

FrCode fr_arange_kernel(const FrCall* call, FrError* error) {
  return npu_launch_rows(call, arange_row, error);
}

FR_REGISTER_KERNELS(creation, registry) {
  FR_ADD_KERNEL(registry, fill, ALL_DTYPES, FR_STRIDED_OUTPUTS);
  FR_ADD_KERNEL(registry, arange, NUMBERS, FR_STRIDED_OUTPUTS);
}
