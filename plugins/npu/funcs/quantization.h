/* 8-bit values, and the last steps of the int8 product and convolution. */
#ifndef NPU_QUANTIZATION_H
#define NPU_QUANTIZATION_H

#include "funcs/launch.h"

/* The views of a qlinear_matmul or qlinear_conv job. */
enum { Q_OUT, Q_X, Q_W, Q_X_ZERO_POINT, Q_W_ZERO_POINT, Q_BIAS, Q_SCALE, Q_ZERO_POINT };

/* The int8 or uint8 at an address. */
static inline int32_t load_code(FrDType dtype, const char* address) {
  return dtype == FR_INT8 ? *(const int8_t*)address : *(const uint8_t*)address;
}

/* Element i of a contiguous view of int8 or uint8. */
static inline int32_t code_at(const View* view, int64_t i) {
  return load_code(view->dtype, view->data + i);
}

/* The byte that holds round(y) + zero_point, clamped to int8 or uint8. */
uint8_t to_code(FrDType dtype, float y, int32_t zero_point);

/* Adds the bias to a sum of products, applies relu, and stores element i of the output in the form
 * that the job asks for. The sum is unsigned so that it wraps. */
void store_sum(const Job* job, int64_t i, int64_t channel, uint32_t sum, int64_t relu);

#endif
