// Run-time SIMD dispatch. Kernels are plain branch-free loops; with_simd() has the compiler
// auto-vectorise a loop for each instruction set, and runs the version for the selected one.
#pragma once

#include <atomic>
#include <concepts>
#include <cstdint>
#include <string_view>

#if defined(__x86_64__) && defined(__GNUC__)
#define CPU_X86_VERSIONS
#endif

// Goes before a loop whose iterations are independent. Without it, the compiler's run-time aliasing
// check sends in-place ops down a scalar path.
#ifdef __clang__
#define CPU_IVDEP _Pragma("clang loop vectorize(assume_safety)")
#elif defined(__GNUC__)
#define CPU_IVDEP _Pragma("GCC ivdep")
#else
#define CPU_IVDEP
#endif

// CPU_NO_UNROLL goes before a short loop, which GCC would otherwise unroll before vectorising it.
// CPU_UNROLL goes before a long loop with a short body, which GCC alone does not unroll by itself.
#if defined(__GNUC__) && !defined(__clang__)
#define CPU_NO_UNROLL _Pragma("GCC unroll 1")
#define CPU_UNROLL _Pragma("GCC unroll 4")
#else
#define CPU_NO_UNROLL
#define CPU_UNROLL
#endif

namespace ferrule::cpu {

// The baseline is what the compiler targets anyway: NEON on 64-bit Arm, SSE2 on x86-64.
enum class Simd : uint8_t { kBaseline, kAvx2, kAvx512 };

Simd best_simd();
std::string_view simd_name(Simd level);

// Takes a level's name or "auto". Throws if this machine lacks the level.
void select_simd(std::string_view name);

namespace detail {

inline std::atomic<Simd> selected_simd = Simd::kBaseline;

// `flatten` inlines everything that the body calls. That code therefore gets the wider
// instructions, while no function shared with the baseline is compiled with them.
template <class Body>
[[gnu::flatten]] auto run_baseline(Body body) {
  return body();
}

#ifdef CPU_X86_VERSIONS
// Every processor with AVX2 has F16C.
template <class Body>
[[gnu::target("avx2,fma,f16c"), gnu::flatten]] auto run_avx2(Body body) {
  return body();
}

template <class Body>
[[gnu::target("avx2,fma,f16c,avx512f,avx512bw,avx512dq,avx512vl"), gnu::flatten]] auto run_avx512(
    Body body) {
  return body();
}
#endif

}  // namespace detail

inline Simd current_simd() { return detail::selected_simd.load(std::memory_order_relaxed); }

// Runs `body` at the selected SIMD level if `Multiversion` is true, and otherwise at the baseline,
// which saves build time. `body` should capture by value, so that the compiler can see that its
// stores do not alias the captures.
template <bool Multiversion, class Body>
auto with_simd_if(Body body) {
#ifdef CPU_X86_VERSIONS
  if constexpr (Multiversion) {
    const Simd level = current_simd();
    if (level == Simd::kAvx2) return detail::run_avx2(body);
    if (level == Simd::kAvx512) return detail::run_avx512(body);
  }
#endif
  return detail::run_baseline(body);
}

// with_simd_if() for a loop over elements of type T. Only the common dtypes are multiversioned.
template <class T, class Body>
auto with_simd(Body body) {
  return with_simd_if < std::floating_point<T> || std::same_as<T, int32_t> || std::same_as < T,
         int64_t >> (body);
}

}  // namespace ferrule::cpu
