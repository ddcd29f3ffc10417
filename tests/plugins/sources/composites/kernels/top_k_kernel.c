#include <ferrule/kernels/top_k_kernel.h>
#include <math.h>

#include "../composites.h"

static int is_less(float a, float b) { return a < b || (isnan(b) && !isnan(a)); }

/* Whether position i of a row comes before position j in the result. */
static int precedes(const float* row, int64_t step, int64_t i, int64_t j, int64_t largest) {
  const float a = row[i * step], b = row[j * step];
  if (is_less(a, b)) return !largest;
  return is_less(b, a) ? largest != 0 : i < j;
}

FrCode fr_top_k_kernel(const FrCall* call, FrError* error) {
  (void)error;
  const FrTopKAttrs* attrs = call->attrs;
  const int64_t length = call->inputs[0]->shape[attrs->axis];
  const int64_t step = elements_after(call->inputs[0], attrs->axis);
  const float* x = data_of(call->inputs[0]);
  float* values = data_of(call->outputs[0]);
  int64_t* indices = data_of(call->outputs[1]);
  for (int64_t at = 0; at < fr_tensor_count(call->outputs[0]); ++at) {
    const float* row = x + at / step / attrs->k * length * step + at % step;
    const int64_t previous = at / step % attrs->k > 0 ? indices[at - step] : -1;
    int64_t best = -1;
    for (int64_t i = 0; i < length; ++i) {
      if (previous >= 0 && !precedes(row, step, previous, i, attrs->largest)) continue;
      if (best < 0 || precedes(row, step, i, best, attrs->largest)) best = i;
    }
    values[at] = row[best * step];
    indices[at] = best;
  }
  return FR_OK;
}

FR_REGISTER_KERNELS(top_k, registry) { ADD_FLOAT32_KERNEL(registry, top_k); }
