// The epilogue of a fused matmul or convolution: out = activation(out + bias + residual).
#pragma once

#include <ferrule/kernels/fused_kernel.h>

#include <cstdint>

#include "funcs/base/matrix.h"

namespace ferrule::cpu {

constexpr bool is_known_activation(int64_t activation) {
  return activation >= FR_ACTIVATION_NONE && activation <= FR_ACTIVATION_TANH;
}

// `bias` and `residual` have the whole output's shape, any strides, and a null start if absent.
template <class T>
struct Epilogue {
  Matrix<const T> bias{};
  Matrix<const T> residual{};
  int64_t activation = FR_ACTIVATION_NONE;

  // Applies the epilogue to the block of the output that starts at (row, column), on the caller's
  // thread. The rows of `part` are contiguous.
  void apply(const Matrix<T>& part, int64_t row, int64_t column) const;

  // Applies the epilogue to the whole output, on the available threads.
  void apply(const Matrix<T>& whole) const;
};

}  // namespace ferrule::cpu
