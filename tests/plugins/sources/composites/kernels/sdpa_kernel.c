#include <ferrule/kernels/sdpa_kernel.h>
#include <math.h>
#include <stdlib.h>

#include "../composites.h"

/* The rows of k or v for a row of q, which is counted over batches, heads and queries. */
static const float* matrix_for(const FrCall* call, const FrTensor* x, int64_t row) {
  const int64_t* q_shape = call->inputs[0]->shape;
  const int64_t group = row / q_shape[2] / (q_shape[1] / x->shape[1]);
  return (float*)data_of(x) + group * x->shape[2] * x->shape[3];
}

static int is_visible(const FrCall* call, int64_t row, int64_t key) {
  const FrSdpaAttrs* attrs = call->attrs;
  const int64_t heads = call->inputs[0]->shape[1];
  const int64_t queries = call->inputs[0]->shape[2];
  const int64_t keys = call->inputs[1]->shape[2];
  const FrTensor* keep = optional_input(call, 4);
  const FrTensor* lengths = optional_input(call, 5);
  int64_t count = lengths ? ((int64_t*)data_of(lengths))[row / queries / heads] : keys;
  if (count > keys) count = keys;
  const int64_t position = (count > queries ? count - queries : 0) + row % queries;
  return key < count && (!keep || ((uint8_t*)data_of(keep))[row * keys + key]) &&
         (!attrs->causal || key <= position) && (!attrs->window || key > position - attrs->window);
}

static double score_of(const FrCall* call, int64_t row, int64_t key) {
  const FrSdpaAttrs* attrs = call->attrs;
  const int64_t size = call->inputs[0]->shape[3];
  const float* q = (float*)data_of(call->inputs[0]) + row * size;
  const float* k = matrix_for(call, call->inputs[1], row) + key * size;
  const FrTensor* bias = optional_input(call, 3);
  double score = 0;
  for (int64_t i = 0; i < size; ++i) score += (double)q[i] * k[i];
  score *= attrs->scale;
  if (attrs->softcap > 0) score = attrs->softcap * tanh(score / attrs->softcap);
  if (!is_visible(call, row, key)) score = -INFINITY;
  return bias ? score + ((float*)data_of(bias))[row * bias->shape[3] + key] : score;
}

static void compute_weights(const FrCall* call, int64_t row, double* weights) {
  const FrSdpaAttrs* attrs = call->attrs;
  const int64_t keys = call->inputs[1]->shape[2];
  double largest = -INFINITY;
  int is_masked = 1;
  for (int64_t key = 0; key < keys; ++key) {
    weights[key] = score_of(call, row, key);
    largest = fmax(largest, weights[key]);
    is_masked &= weights[key] == -INFINITY;
  }
  double sum = 0;
  for (int64_t key = 0; key < keys; ++key) sum += exp(weights[key] - largest);
  const int is_zero =
      (attrs->zero_nan_weights && isnan(sum)) || (attrs->zero_masked_rows && is_masked);
  for (int64_t key = 0; key < keys; ++key) {
    weights[key] = is_zero ? 0 : exp(weights[key] - largest) / sum;
  }
}

FrCode fr_sdpa_kernel(const FrCall* call, FrError* error) {
  const int64_t keys = call->inputs[2]->shape[2];
  const int64_t size = call->inputs[2]->shape[3];
  float* out = data_of(call->outputs[0]);
  double* weights = malloc((size_t)keys * sizeof(double));
  if (weights == NULL) return fr_fail(error, FR_OUT_OF_MEMORY, "out of memory");
  for (int64_t row = 0; row < fr_tensor_count(call->outputs[0]) / size; ++row) {
    const float* v = matrix_for(call, call->inputs[2], row);
    compute_weights(call, row, weights);
    for (int64_t i = 0; i < size; ++i) {
      double total = 0;
      for (int64_t key = 0; key < keys; ++key) total += weights[key] * v[key * size + i];
      out[row * size + i] = (float)total;
    }
  }
  free(weights);
  return FR_OK;
}

FR_REGISTER_KERNELS(sdpa, registry) { ADD_FLOAT32_KERNEL(registry, sdpa); }
