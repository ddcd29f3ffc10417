/* The one op beyond level 1 that a language model needs most. Its decomposition works, but would
 * copy the KV cache for matmul at every token. This reads the valid keys where they lie. */
#include <ferrule/kernels/sdpa_kernel.h>
#include <math.h>
#include <string.h>

#include "funcs/dtypes.h"
#include "funcs/launch.h"

#define TILE 256

enum { OUT, Q, K, V, BIAS, KEEP, LENGTHS };

typedef struct Query {
  const View* views;
  FrSdpaAttrs attrs;
  int64_t batch, head, group, row;
  int64_t first_key, end_key; /* Those that lengths, causal and window leave it. */
} Query;

static char* at(const View* x, int64_t batch, int64_t head, int64_t row, int64_t column) {
  const int64_t* strides = x->strides;
  return x->data + batch * strides[0] + head * strides[1] + row * strides[2] + column * strides[3];
}

static double score(const Query* query, int64_t key) {
  const View* views = query->views;
  const int64_t b = query->batch, h = query->head, i = query->row;
  double total = 0;
  for (int64_t e = 0; e < views[Q].shape[3]; ++e) {
    total +=
        (double)*(f32*)at(&views[Q], b, h, i, e) * *(f32*)at(&views[K], b, query->group, key, e);
  }
  total *= query->attrs.scale;
  if (query->attrs.softcap > 0) total = query->attrs.softcap * tanh(total / query->attrs.softcap);
  if (views[KEEP].data != NULL && !*(b8*)at(&views[KEEP], b, h, i, key)) total = -INFINITY;
  /* The sum is rounded, so that a mask of float32's lowest value absorbs the score. */
  return views[BIAS].data == NULL ? total : (f32)total + *(f32*)at(&views[BIAS], b, h, i, key);
}

/* Computes `width` elements of the query's result, from column `first` on. */
static void attend(const Query* query, int64_t first, int64_t width) {
  double largest = -INFINITY, sum = 0, totals[TILE] = {0};
  for (int64_t key = query->first_key; key < query->end_key; ++key) {
    const double candidate = score(query, key);
    if (candidate > largest || isnan(candidate)) largest = candidate;
  }
  /* Weights of zero still multiply the values, so that a NaN among those reaches the result. */
  const int is_zero = (query->attrs.zero_nan_weights && !isfinite(largest)) ||
                      (query->attrs.zero_masked_rows && largest == -INFINITY);
  for (int64_t key = query->first_key; key < query->end_key; ++key) {
    const double weight = is_zero ? 0 : exp(score(query, key) - largest);
    sum += weight;
    for (int64_t j = 0; j < width; ++j) {
      totals[j] += weight * *(f32*)at(&query->views[V], query->batch, query->group, key, first + j);
    }
  }
  for (int64_t j = 0; j < width; ++j) {
    *(f32*)at(&query->views[OUT], query->batch, query->head, query->row, first + j) =
        (f32)(is_zero ? totals[j] : totals[j] / sum);
  }
}

static void find_keys(Query* query) {
  const View* lengths = &query->views[LENGTHS];
  const int64_t queries = query->views[Q].shape[2];
  int64_t count = query->views[K].shape[2];
  if (lengths->data != NULL) {
    const i64 length = *(i64*)(lengths->data + query->batch * lengths->strides[0]);
    count = length < 0 ? 0 : length < count ? length : count;
  }
  const int64_t position = (count > queries ? count - queries : 0) + query->row;
  const int64_t window = query->attrs.window;
  query->first_key = window > 0 && position >= window ? position - window + 1 : 0;
  query->end_key = query->attrs.causal && position < count ? position + 1 : count;
}

static void sdpa(Job* job) {
  const int64_t* shape = job->views[OUT].shape;
  Query query = {.views = job->views};
  memcpy(&query.attrs, job->attrs, sizeof query.attrs);
  for (int64_t index = 0; index < shape[0] * shape[1] * shape[2]; ++index) {
    query.batch = index / (shape[1] * shape[2]);
    query.head = index / shape[2] % shape[1];
    query.group = query.head / (shape[1] / job->views[K].shape[1]);
    query.row = index % shape[2];
    find_keys(&query);
    for (int64_t first = 0; first < shape[3]; first += TILE) {
      attend(&query, first, shape[3] - first < TILE ? shape[3] - first : TILE);
    }
  }
}

FrCode fr_sdpa_kernel(const FrCall* call, FrError* error) {
  return npu_launch(call, sdpa, NULL, error);
}

FR_REGISTER_KERNELS(sdpa, registry) { FR_ADD_KERNEL(registry, sdpa, FLOATS, FR_STRIDED_INPUTS); }
