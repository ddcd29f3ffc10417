// Makes CUDA C++ compile for the host. Like NVRTC, it offers no system header.
#pragma once

#include "intrinsics.h"

// NOLINTBEGIN(bugprone-reserved-identifier)
#define __global__
#define __grid_constant__
#define __launch_bounds__(threads)
#define __shared__ static  // One block runs at a time.
#define __syncthreads stand_in_barrier
#define __shfl_xor_sync stand_in_shuffle
#define threadIdx stand_in_thread()
#define blockIdx stand_in_block()
#define memcpy __builtin_memcpy

inline float __uint_as_float(unsigned x) { return __builtin_bit_cast(float, x); }
inline unsigned __float_as_uint(float x) { return __builtin_bit_cast(unsigned, x); }
inline unsigned __umulhi(unsigned a, unsigned b) { return (1ULL * a * b) >> 32; }
// NOLINTEND(bugprone-reserved-identifier)

// Threads take turns only at barriers and shuffles.
template <class T>
T atomicAdd(T* target, T term) {
  const T before = *target;
  *target = before + term;
  return before;
}

inline unsigned atomicCAS(unsigned* target, unsigned expected, unsigned value) {
  const unsigned before = *target;
  if (before == expected) *target = value;
  return before;
}

#define UNARY(name)     \
  float name##f(float); \
  double name(double);
#define BINARY(name)           \
  float name##f(float, float); \
  double name(double, double);
// clang-format off
extern "C" {
UNARY(exp) UNARY(expm1) UNARY(log) UNARY(log1p) UNARY(log2) UNARY(log10) UNARY(sqrt) UNARY(erf)
UNARY(erfc) UNARY(fabs) UNARY(sin) UNARY(cos) UNARY(tan) UNARY(asin) UNARY(acos) UNARY(atan)
UNARY(sinh) UNARY(cosh) UNARY(tanh) UNARY(asinh) UNARY(acosh) UNARY(atanh) UNARY(floor) UNARY(ceil)
UNARY(trunc) UNARY(rint) BINARY(pow) BINARY(atan2) BINARY(hypot) BINARY(copysign) BINARY(fmod)
float fmaf(float, float, float); double fma(double, double, double);
float frexpf(float, int*); double frexp(double, int*); double ldexp(double, int);
}
// clang-format on

template <class Arguments>
Arguments argument_of(void (*)(Arguments));

#define STAND_IN_ENTRY(name, threads)                                                          \
  using Argument = decltype(argument_of(name));                                                \
  extern "C" __attribute__((visibility("default"))) const StandInEntry name##_entry{           \
      [](const void* given) { name(*static_cast<const Argument*>(given)); }, sizeof(Argument), \
      threads};
