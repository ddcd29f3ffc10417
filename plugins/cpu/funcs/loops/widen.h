// Widening float16 and bfloat16 to float as they are read. It is exact.
#pragma once

#include <array>
#include <concepts>
#include <cstdint>
#include <cstring>

#include "funcs/base/dtypes.h"
#include "funcs/base/matrix.h"
#include "funcs/base/simd_vector.h"

#ifdef CPU_X86_VERSIONS
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

namespace ferrule::cpu {

namespace detail {

template <int Lanes, Half H>
void widen_lanes(float* to, const H* from) {
  std::array<float, Lanes> lanes;
  for (int i = 0; i < Lanes; ++i) lanes[i] = from[i].to_float();
  std::memcpy(to, lanes.data(), sizeof lanes);
}

#ifdef CPU_X86_VERSIONS
// Four half floats, each in the upper half of a lane. GCC vectorises so short a loop badly.
inline __m128i load_upper_halves(const void* from) {
  return _mm_unpacklo_epi16(_mm_setzero_si128(),
                            _mm_loadl_epi64(static_cast<const __m128i*>(from)));
}

// The steps of Float16::to_float().
template <>
inline void widen_lanes<4>(float* to, const Float16* from) {
  using Words = Vector<int32_t, 16>;
  constexpr int32_t kRebias = (127 - 15) << 23;
  const auto bits = reinterpret_cast<Words>(load_upper_halves(from));
  const Words magnitude = (bits & INT32_MAX) >> 3;
  const Words normal = magnitude + kRebias + ((magnitude >= Float16::kInfinity << 13) & kRebias);
  const auto subnormal =
      reinterpret_cast<Words>(__builtin_convertvector(magnitude, __m128) * 0x1p-37F);
  *reinterpret_cast<Words*>(to) =
      (bits & INT32_MIN) | (magnitude < 0x400 << 13 ? subnormal : normal);
}

template <>
inline void widen_lanes<4>(float* to, const BFloat16* from) {
  _mm_storeu_ps(to, _mm_castsi128_ps(load_upper_halves(from)));
}

template <>
[[gnu::target("avx2,f16c")]] inline void widen_lanes<8>(float* to, const Float16* from) {
  _mm256_storeu_ps(to, _mm256_cvtph_ps(_mm_loadu_si128(reinterpret_cast<const __m128i*>(from))));
}

template <>
[[gnu::target("avx2")]] inline void widen_lanes<8>(float* to, const BFloat16* from) {
  const __m128i halves = _mm_loadu_si128(reinterpret_cast<const __m128i*>(from));
  _mm256_storeu_ps(to, _mm256_castsi256_ps(_mm256_slli_epi32(_mm256_cvtepu16_epi32(halves), 16)));
}

// GCC 12 warns of an uninitialised value inside the intrinsics that take no mask.
inline constexpr __mmask16 kAllLanes = 0xFFFF;

template <>
[[gnu::target("avx512f")]] inline void widen_lanes<16>(float* to, const Float16* from) {
  const __m256i halves = _mm256_loadu_si256(reinterpret_cast<const __m256i*>(from));
  _mm512_storeu_ps(to, _mm512_maskz_cvtph_ps(kAllLanes, halves));
}

template <>
[[gnu::target("avx512f")]] inline void widen_lanes<16>(float* to, const BFloat16* from) {
  const __m256i halves = _mm256_loadu_si256(reinterpret_cast<const __m256i*>(from));
  const __m512i words = _mm512_maskz_cvtepu16_epi32(kAllLanes, halves);
  _mm512_storeu_ps(to, _mm512_castsi512_ps(_mm512_maskz_slli_epi32(kAllLanes, words, 16)));
}
#elif defined(__aarch64__)
template <>
inline void widen_lanes<4>(float* to, const Float16* from) {
  vst1q_f32(to, vcvt_f32_f16(vreinterpret_f16_u16(vld1_u16(&from->bits))));
}

template <>
inline void widen_lanes<4>(float* to, const BFloat16* from) {
  vst1q_f32(to, vreinterpretq_f32_u32(vshll_n_u16(vld1_u16(&from->bits), 16)));
}
#endif

}  // namespace detail

// Whether the selected SIMD level takes many instructions to widen a W.
template <class W>
bool is_slow_to_widen() {
#ifdef __aarch64__
  return false;
#else
  return std::same_as<W, Float16> && current_simd() == Simd::kBaseline;
#endif
}

// Fills one Vector<T, Bytes> at `to`. W is T, or a half float if T is float. Call it inside
// with_vector_width(), with no more than that width.
template <int Bytes, class T, class W>
void load_widened(T* to, const W* from) {
  using Lanes = Vector<T, Bytes>;
  if constexpr (std::same_as<T, W>) {
    *reinterpret_cast<Lanes*>(to) = *reinterpret_cast<const Lanes*>(from);
  } else {
    detail::widen_lanes<sizeof(Lanes) / sizeof(T)>(to, from);
  }
}

// Fills `to`, whose rows are contiguous, from a matrix of its shape, on the caller's thread.
template <Half H>
void widen_matrix(const Matrix<float>& to, const Matrix<const H>& from);

template <Half H>
void widen(float* to, const H* from, int64_t count) {
  widen_matrix<H>({to, 1, count, count}, {from, 1, count, count});
}

}  // namespace ferrule::cpu
