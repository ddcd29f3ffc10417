// The zero-terminated dtype lists that kernels declare, and the dtypes' names in device code.
#pragma once

#include <ferrule/extension.h>

#include <algorithm>

namespace ferrule::cuda {

#define CUDA_INTEGERS \
  FR_INT8, FR_INT16, FR_INT32, FR_INT64, FR_UINT8, FR_UINT16, FR_UINT32, FR_UINT64
#define CUDA_REALS FR_FLOAT16, FR_BFLOAT16, FR_FLOAT32, FR_FLOAT64
#define CUDA_CODES FR_INT8, FR_UINT8, FR_INT16, FR_UINT16
#define CUDA_COMPLEXES FR_COMPLEX64, FR_COMPLEX128

inline constexpr FrDType kAny[] = {FR_BOOL, CUDA_INTEGERS, CUDA_REALS, CUDA_COMPLEXES, 0};
inline constexpr FrDType kOrdered[] = {FR_BOOL, CUDA_INTEGERS, CUDA_REALS, 0};
inline constexpr FrDType kBits[] = {FR_BOOL, CUDA_INTEGERS, 0};
inline constexpr FrDType kNumbers[] = {CUDA_INTEGERS, CUDA_REALS, CUDA_COMPLEXES, 0};
inline constexpr FrDType kRealNumbers[] = {CUDA_INTEGERS, CUDA_REALS, 0};
inline constexpr FrDType kIntegers[] = {CUDA_INTEGERS, 0};
inline constexpr FrDType kReals[] = {CUDA_REALS, 0};
inline constexpr FrDType kComplexes[] = {CUDA_COMPLEXES, 0};
inline constexpr FrDType kRealsAndCodes[] = {CUDA_REALS, CUDA_CODES, 0};
inline constexpr FrDType kRealsCodesAndInt32[] = {CUDA_REALS, CUDA_CODES, FR_INT32, 0};

// As device/types.h spells it.
constexpr const char* type_name(FrDType dtype) {
  switch (dtype) {
    case FR_INT8: return "i8";
    case FR_INT16: return "i16";
    case FR_INT32: return "i32";
    case FR_INT64: return "i64";
    case FR_UINT8: return "u8";
    case FR_UINT16: return "u16";
    case FR_UINT32: return "u32";
    case FR_UINT64: return "u64";
    case FR_FLOAT16: return "f16";
    case FR_BFLOAT16: return "bf16";
    case FR_FLOAT32: return "f32";
    case FR_FLOAT64: return "f64";
    case FR_COMPLEX64: return "c64";
    case FR_COMPLEX128: return "c128";
    default: return "bool";
  }
}

// The reducer of device/reduce.h that multiplies these. Floats keep their exponent apart.
inline const char* product_reducer(FrDType dtype) {
  return std::ranges::count(kReals, dtype) > 0 ? "scaled_prod" : "prod";
}

// One dtype for each element size, so that ops that only move elements share their kernels.
inline FrDType as_bits(FrDType dtype) {
  return fr_dtype_size(dtype) == 16 ? dtype : (FR_UINT8 & ~0xFFU) | (dtype & 0xFFU);
}

}  // namespace ferrule::cuda
