// Products with weights that are quantized in blocks, as quantized_weights_kernel.h defines them.
#pragma once

#include <ferrule/extension.h>

#include <cstdint>

#include "funcs/base/matrix.h"

namespace ferrule::cpu::quantized {

struct BlockWeights {
  // w, the scales and the zero points are inputs 1 to 3 of the call.
  BlockWeights(const FrCall& call, int64_t bit_count, int64_t block, int64_t columns);

  // Row n of W.
  void dequantize_row(float* out, int64_t n) const;

  Matrix<const uint8_t> packed;
  Matrix<const float> scales;
  Matrix<const uint8_t> zero_points{};  // Its start is null if there are none.
  int64_t bits;
  int64_t block_size;
  int64_t depth;
};

// out = x W^T + bias. `bias` is one row, or has a null start. The rows of out are contiguous.
void block_gemm(const Matrix<float>& out, const Matrix<const float>& x, const BlockWeights& weights,
                const Matrix<const float>& bias, bool may_quantize_x);

}  // namespace ferrule::cpu::quantized
