// The ops that are a functor of device/ops.h and no more, with the dtypes that each takes. Each has
// a kernel, and the engine fuses them all.
#pragma once

#include <ferrule/kernels/activation_kernel.h>
#include <ferrule/kernels/arithmetic_kernel.h>
#include <ferrule/kernels/bitwise_kernel.h>
#include <ferrule/kernels/cast_kernel.h>
#include <ferrule/kernels/compare_kernel.h>
#include <ferrule/kernels/copy_kernel.h>
#include <ferrule/kernels/exponential_kernel.h>
#include <ferrule/kernels/quantize_kernel.h>
#include <ferrule/kernels/rounding_kernel.h>
#include <ferrule/kernels/sign_kernel.h>
#include <ferrule/kernels/trigonometric_kernel.h>
#include <ferrule/kernels/where_kernel.h>

#include "funcs/dtypes.h"

#define CUDA_ELEMENTWISE_OPS(X)     \
  X(copy, kAny)                     \
  X(cast, kAny)                     \
  X(where, kAny)                    \
  X(add, kNumbers)                  \
  X(subtract, kNumbers)             \
  X(multiply, kNumbers)             \
  X(divide, kRealNumbers)           \
  X(floor_divide, kRealNumbers)     \
  X(remainder, kRealNumbers)        \
  X(pow, kRealNumbers)              \
  X(maximum, kOrdered)              \
  X(minimum, kOrdered)              \
  X(negative, kNumbers)             \
  X(abs, kRealNumbers)              \
  X(sign, kRealNumbers)             \
  X(copysign, kReals)               \
  X(conj, kComplexes)               \
  X(equal, kAny)                    \
  X(not_equal, kAny)                \
  X(less, kOrdered)                 \
  X(less_equal, kOrdered)           \
  X(bitwise_and, kBits)             \
  X(bitwise_or, kBits)              \
  X(bitwise_xor, kBits)             \
  X(bitwise_invert, kBits)          \
  X(bitwise_left_shift, kIntegers)  \
  X(bitwise_right_shift, kIntegers) \
  X(exp, kReals)                    \
  X(expm1, kReals)                  \
  X(log, kReals)                    \
  X(log1p, kReals)                  \
  X(log2, kReals)                   \
  X(log10, kReals)                  \
  X(sqrt, kReals)                   \
  X(erf, kReals)                    \
  X(hypot, kReals)                  \
  X(sin, kReals)                    \
  X(cos, kReals)                    \
  X(tan, kReals)                    \
  X(asin, kReals)                   \
  X(acos, kReals)                   \
  X(atan, kReals)                   \
  X(atan2, kReals)                  \
  X(sinh, kReals)                   \
  X(cosh, kReals)                   \
  X(tanh, kReals)                   \
  X(asinh, kReals)                  \
  X(acosh, kReals)                  \
  X(atanh, kReals)                  \
  X(floor, kReals)                  \
  X(ceil, kReals)                   \
  X(trunc, kReals)                  \
  X(round, kReals)                  \
  X(relu, kRealNumbers)             \
  X(sigmoid, kReals)                \
  X(gelu, kReals)                   \
  X(gelu_tanh, kReals)              \
  X(silu, kReals)                   \
  X(quantize, kRealsAndCodes)       \
  X(dequantize, kRealsCodesAndInt32)
