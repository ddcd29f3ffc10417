/* The three dtypes of level 1, and the two of the int8 unit. */
#ifndef NPU_DTYPES_H
#define NPU_DTYPES_H

#include <ferrule/extension.h>

typedef float f32;
typedef int64_t i64;
typedef uint64_t u64; /* For int64 arithmetic that must wrap: signed overflow is undefined. */
typedef uint8_t b8;

#define DTYPES(...) ((const FrDType[]){__VA_ARGS__, 0})
#define FLOATS DTYPES(FR_FLOAT32)
#define NUMBERS DTYPES(FR_FLOAT32, FR_INT64)
#define BITS DTYPES(FR_INT64, FR_BOOL)
#define ALL_DTYPES DTYPES(FR_FLOAT32, FR_INT64, FR_BOOL)
#define BYTES DTYPES(FR_INT8, FR_UINT8)

/* Indexes a table that has entries for float32, int64 and bool, in that order. The runtime calls a
 * kernel only with the dtypes that it declared. */
static inline int dtype_index(FrDType dtype) {
  return dtype == FR_FLOAT32 ? 0 : dtype == FR_INT64 ? 1 : 2;
}

#endif
