/* Ops on a matrix W of N rows and K columns that is stored in 4 or 8 bits, for a real float T. A
 * kernel declares only T.
 *
 * w is (N, ceil(K * bits / 8)), and holds an unsigned q for each element. With 4 bits, the low
 * nibble comes first. Each row is cut into blocks of block_size, of which the last may be shorter.
 * scales and zero_points are (N, ceil(K / block_size)), with one element for each block, and
 *   W[n, k] = (q[n, k] - zero_points[n, k / block_size]) * scales[n, k / block_size].
 * Without zero_points, each is 2 ^ (bits - 1). Where a scale is not finite, the results that it
 * goes into are not finite either. */
#ifndef FERRULE_KERNELS_QUANTIZED_WEIGHTS_KERNEL_H
#define FERRULE_KERNELS_QUANTIZED_WEIGHTS_KERNEL_H

#include <ferrule/extension.h>

typedef struct FrQuantizedMatmulAttrs {
  uint32_t struct_size;
  int64_t bits;             /* 4 or 8. */
  int64_t block_size;       /* Positive. */
  int64_t int8_activations; /* 0 or 1. */
} FrQuantizedMatmulAttrs;
#define FR_QUANTIZED_MATMUL_ATTRS_SIZE FR_SIZE_THROUGH(FrQuantizedMatmulAttrs, int8_activations)

/* (x: T, w: uint8, scales: T, zero_points: uint8 optional, bias: T optional) -> (out: T). x is
 * (M, K), bias is (N), and out is (M, N). out = x W^T + bias, as accurate as matmul on W rounded to
 * T.
 *
 * int8_activations permits the kernel to quantize x first: each element may move by 1/254 of the
 * largest magnitude in its block of its row. If that row is not finite, none of its results is. */
FR_OP(quantized_matmul, FR_QUANTIZED_MATMUL_ATTRS_SIZE);

typedef struct FrQuantizedGatherAttrs {
  uint32_t struct_size;
  int64_t bits;
  int64_t block_size;
  int64_t columns; /* K. */
} FrQuantizedGatherAttrs;
#define FR_QUANTIZED_GATHER_ATTRS_SIZE FR_SIZE_THROUGH(FrQuantizedGatherAttrs, columns)

/* (indices: int64, w: uint8, scales: T, zero_points: uint8 optional) -> (out: T). indices is (M),
 * and out is (M, K). Row m of out is row indices[m] of W. Indices that are negative or out of range
 * are treated as in gather_kernel.h. */
FR_OP(quantized_gather, FR_QUANTIZED_GATHER_ATTRS_SIZE);

#endif /* FERRULE_KERNELS_QUANTIZED_WEIGHTS_KERNEL_H */
