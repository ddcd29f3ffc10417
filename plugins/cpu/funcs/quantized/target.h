// What each isa_*.cpp needs before it switches instruction sets.
//
// Such a file defines an Isa, and includes generic_microkernels.h, between CPU_BEGIN_TARGET and
// CPU_END_TARGET. All other headers come first, so that no inline function that the plugin shares
// is compiled with instructions that the processor may lack. An Isa has:
//   kBytes                        the width of a vector
//   kTileRows, kTileVectors       the size of the tile of sums that stays in registers
//   kHasMixedSigns                as in Microkernels
//   dot<IsSigned>(sums, a, b)     adds four products of bytes to each lane. IsSigned is about a.
//   dot_nibbles(sums, a, b)       dot<true>, where no byte of b is above 15
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <cstring>
#include <utility>

#include "funcs/base/simd_vector.h"
#include "funcs/quantized/microkernels.h"

#define CPU_PRAGMA(...) _Pragma(#__VA_ARGS__)

#ifdef __clang__
#define CPU_BEGIN_TARGET(features) \
  CPU_PRAGMA(clang attribute push(__attribute__((target(features))), apply_to = function))
#define CPU_END_TARGET CPU_PRAGMA(clang attribute pop)
#else
#define CPU_BEGIN_TARGET(features) CPU_PRAGMA(GCC push_options) CPU_PRAGMA(GCC target(features))
#define CPU_END_TARGET CPU_PRAGMA(GCC pop_options)
#endif

// Goes before a loop over registers.
#ifdef __GNUC__
#define CPU_UNROLL_FULLY CPU_PRAGMA(GCC unroll 16)
#else
#define CPU_UNROLL_FULLY
#endif
