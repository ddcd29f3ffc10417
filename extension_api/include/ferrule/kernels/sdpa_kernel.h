/* Scaled dot-product attention with grouped heads and a KV cache, for a real float T. */
#ifndef FERRULE_KERNELS_SDPA_KERNEL_H
#define FERRULE_KERNELS_SDPA_KERNEL_H

#include <ferrule/extension.h>

typedef struct FrSdpaAttrs {
  uint32_t struct_size;
  double scale;
  double softcap;           /* 0 for none, or positive. */
  int64_t causal;           /* 0 or 1. */
  int64_t window;           /* 0 for none, or positive. */
  int64_t zero_nan_weights; /* 0 or 1. With 1, a row of weights that is NaN counts as zeros. */
  int64_t zero_masked_rows; /* 0 or 1. With 1, the softmax of a row of -infinity is zeros. */
} FrSdpaAttrs;
#define FR_SDPA_ATTRS_SIZE FR_SIZE_THROUGH(FrSdpaAttrs, zero_masked_rows)

/* (q: T, k: T, v: T, bias: T optional, keep: bool optional, lengths: int64 optional) -> (out: T).
 * q is (B, H, L, E), k is (B, G, S, E), v is (B, G, S, V), bias and keep are (B, H, L, S), lengths
 * is (B), and out is (B, H, L, V). G divides H, and head h of q goes with head h / (H / G) of k and
 * of v. With softmax along the last axis, as in softmax_kernel.h,
 *   scores = q k^T * scale, and with a softcap, softcap * tanh(that / softcap)
 *   out = softmax(where(visible, scores, -infinity) + bias) v.
 *
 * Batch b has n keys: lengths[b] clamped to [0, S], or S if there are no lengths. The queries are
 * the last of them, so query i has the position p = max(n - L, 0) + i. It sees key j if
 *   j < n, and keep is absent or true, and (causal is 0 or j <= p), and (window is 0 or
 *   j > p - window).
 *
 * A kernel may skip the keys that lengths, causal or window hide from a query. So where v is not
 * finite for such a key, or bias is NaN or +infinity, that query's result is unspecified. */
FR_OP(sdpa, FR_SDPA_ATTRS_SIZE);

#endif /* FERRULE_KERNELS_SDPA_KERNEL_H */
