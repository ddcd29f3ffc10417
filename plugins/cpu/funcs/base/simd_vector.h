// Explicit SIMD vectors, for the microkernels that must keep their accumulators in registers.
#pragma once

#include <utility>

#include "funcs/base/simd.h"

namespace ferrule::cpu {

namespace detail {

template <class T, int Bytes>
struct VectorOf {
#ifdef __GNUC__
  // NOLINTNEXTLINE(modernize-use-using): GCC ignores these attributes on a dependent alias.
  typedef T Type __attribute__((vector_size(Bytes), aligned(alignof(T)), may_alias));
#else
  using Type = T;
#endif
};

}  // namespace detail

// One SIMD register of T, which may be unaligned. Without vector extensions it is a scalar T.
template <class T, int Bytes>
using Vector = detail::VectorOf<T, Bytes>::Type;

// The number of SIMD registers, at the levels below AVX-512.
#ifdef __aarch64__
inline constexpr int kVectorRegisters = 32;
#else
inline constexpr int kVectorRegisters = 16;
#endif

// Like with_simd(), but calls `body.operator()<Bytes>()` with the selected level's register width.
template <class Body>
void with_vector_width(const Body& body) {
#ifdef CPU_X86_VERSIONS
  const Simd level = current_simd();
  if (level == Simd::kAvx2) return detail::run_avx2([&] { body.template operator()<32>(); });
  if (level == Simd::kAvx512) return detail::run_avx512([&] { body.template operator()<64>(); });
#endif
  detail::run_baseline([&] { body.template operator()<16>(); });
}

// Calls `body(i)` for each i below Count, fully unrolled, so that indexed values stay in registers.
template <int Count, class Body>
void unrolled(const Body& body) {
  [&]<int... I>(std::integer_sequence<int, I...>) {
    (body(I), ...);
  }(std::make_integer_sequence<int, Count>{});
}

// Prefetches a cache line. The address need not be valid.
inline void prefetch([[maybe_unused]] const void* address) {
#ifdef __GNUC__
  __builtin_prefetch(address, 0, 2);
#endif
}

}  // namespace ferrule::cpu
