// Reading and writing the libraries' data types, for arithmetic that is the same for all.
#pragma once

#include <library_types.h>

#include <bit>
#include <complex>

#include "machine.h"

namespace stand_in {

using Number = std::complex<double>;

inline size_t size_of(cudaDataType type) {
  switch (type) {
    case CUDA_R_16F:
    case CUDA_R_16BF: return 2;
    case CUDA_R_32F: return 4;
    case CUDA_C_64F: return 16;
    default: return 8;
  }
}

inline Number load(cudaDataType type, const void* data, int64_t at = 0) {
  switch (type) {
    case CUDA_R_16F: return from_half(static_cast<const uint16_t*>(data)[at]);
    case CUDA_R_16BF:
      return std::bit_cast<float>(uint32_t{static_cast<const uint16_t*>(data)[at]} << 16);
    case CUDA_R_32F: return static_cast<const float*>(data)[at];
    case CUDA_R_64F: return static_cast<const double*>(data)[at];
    case CUDA_C_32F: return static_cast<const std::complex<float>*>(data)[at];
    default: return static_cast<const Number*>(data)[at];
  }
}

inline void store(cudaDataType type, void* data, int64_t at, Number value) {
  const auto single = static_cast<float>(value.real());
  const auto bits = std::bit_cast<uint32_t>(single);
  switch (type) {
    case CUDA_R_16F: static_cast<uint16_t*>(data)[at] = to_half(single); break;
    case CUDA_R_16BF:
      static_cast<uint16_t*>(data)[at] =
          std::isnan(single) ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
      break;
    case CUDA_R_32F: static_cast<float*>(data)[at] = single; break;
    case CUDA_R_64F: static_cast<double*>(data)[at] = value.real(); break;
    case CUDA_C_32F:
      static_cast<std::complex<float>*>(data)[at] = std::complex<float>(value);
      break;
    default: static_cast<Number*>(data)[at] = value;
  }
}

// A float32 as TF32 holds it, with 10 bits of fraction.
inline double as_tf32(double value) {
  return std::bit_cast<float>(std::bit_cast<uint32_t>(static_cast<float>(value)) & ~0x1fffU);
}

}  // namespace stand_in
