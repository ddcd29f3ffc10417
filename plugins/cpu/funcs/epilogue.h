// What a fused op does to its product: out = activation(out + bias + residual).
#pragma once

#include <ferrule/kernels/fused_kernel.h>

#include <cstdint>

#include "funcs/matrix.h"

namespace ferrule::cpu {

constexpr bool is_known_activation(int64_t activation) {
  return activation >= FR_ACTIVATION_NONE && activation <= FR_ACTIVATION_TANH;
}

// The addends have the shape of the whole product, and any strides. An absent one has no start.
template <class T>
struct Epilogue {
  Matrix<const T> bias{};
  Matrix<const T> residual{};
  int64_t activation = FR_ACTIVATION_NONE;

  // Finishes the part of the product that has its corner at (row, column), on the caller's thread.
  // The rows of `part` are contiguous.
  void apply(const Matrix<T>& part, int64_t row, int64_t column) const;

  // Finishes the whole product, on the available threads.
  void apply(const Matrix<T>& whole) const;
};

}  // namespace ferrule::cpu
