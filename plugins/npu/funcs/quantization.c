#include "funcs/quantization.h"

#include <math.h>

uint8_t to_code(FrDType dtype, float y, int32_t zero_point) {
  const float lowest = dtype == FR_INT8 ? INT8_MIN : 0;
  /* rintf rounds ties to even, and fmaxf turns NaN into `lowest`. */
  const float code = fminf(fmaxf(rintf(y) + (float)zero_point, lowest), lowest + UINT8_MAX);
  return (uint8_t)(int32_t)code;
}

/* Null if the input is absent. */
static const void* optional_input(const Job* job, int view) {
  return view < job->view_count ? job->views[view].data : NULL;
}

void store_sum(const Job* job, int64_t i, int64_t channel, uint32_t sum, int64_t relu) {
  const View* out = &job->views[Q_OUT];
  const uint32_t* bias = optional_input(job, Q_BIAS);
  const float* scale = optional_input(job, Q_SCALE);
  const char* zero_point = optional_input(job, Q_ZERO_POINT);
  int32_t total = (int32_t)(bias != NULL ? sum + bias[channel] : sum);
  if (relu && total < 0) total = 0;
  if (scale == NULL) {
    ((int32_t*)out->data)[i] = total;
    return;
  }
  const float y = (float)total * scale[channel];
  if (zero_point == NULL) {
    ((float*)out->data)[i] = y;
  } else {
    ((uint8_t*)out->data)[i] = to_code(out->dtype, y, load_code(out->dtype, zero_point));
  }
}
