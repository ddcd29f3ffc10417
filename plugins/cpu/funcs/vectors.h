// Explicit vectors, for the few loops that must keep their values in registers.
#pragma once

#include <utility>

#include "funcs/simd.h"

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

// A register's worth of T, which may be unaligned. Without vector extensions it is one T.
template <class T, int Bytes>
using Vector = detail::VectorOf<T, Bytes>::Type;

// At the levels below AVX-512.
#ifdef __aarch64__
inline constexpr int kVectorRegisters = 32;
#else
inline constexpr int kVectorRegisters = 16;
#endif

// As with_simd, but calls `body.operator()<Bytes>()` with the size of the level's registers.
template <class Body>
void with_vectors(const Body& body) {
#ifdef CPU_X86_VERSIONS
  const Simd level = current_simd();
  if (level == Simd::kAvx2) return detail::run_avx2([&] { body.template operator()<32>(); });
  if (level == Simd::kAvx512) return detail::run_avx512([&] { body.template operator()<64>(); });
#endif
  detail::run_baseline([&] { body.template operator()<16>(); });
}

// Calls `body(i)` for each i below Count, with no loop, so that indexed values can be registers.
template <int Count, class Body>
void unrolled(const Body& body) {
  [&]<int... I>(std::integer_sequence<int, I...>) {
    (body(I), ...);
  }(std::make_integer_sequence<int, Count>{});
}

// Starts to bring a line into the cache. The address need not be valid.
inline void prefetch([[maybe_unused]] const void* address) {
#ifdef __GNUC__
  __builtin_prefetch(address, 0, 2);
#endif
}

}  // namespace ferrule::cpu
