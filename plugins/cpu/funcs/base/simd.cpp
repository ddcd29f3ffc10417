#include "funcs/base/simd.h"

#include <string>

#include "funcs/base/error.h"

namespace ferrule::cpu {

Simd best_simd() {
#ifdef CPU_X86_VERSIONS
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
    const bool avx512 = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
                        __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
    return avx512 ? Simd::kAvx512 : Simd::kAvx2;
  }
#endif
  return Simd::kBaseline;
}

std::string_view simd_name(Simd level) {
  if (level == Simd::kAvx512) return "avx512";
  if (level == Simd::kAvx2) return "avx2";
#if defined(__aarch64__) || defined(_M_ARM64)
  return "neon";
#else
  return "portable";
#endif
}

void select_simd(std::string_view name) {
  if (name == "auto") name = simd_name(best_simd());
  if (name == "portable") name = simd_name(Simd::kBaseline);

  std::string offered = "auto";
  for (const Simd level : {Simd::kBaseline, Simd::kAvx2, Simd::kAvx512}) {
    if (level > best_simd()) break;
    if (name == simd_name(level)) {
      detail::selected_simd = level;
      return;
    }
    offered.append(", ").append(simd_name(level));
  }
  throw Error(FR_INVALID_ARGUMENT,
              "simd cannot be '" + std::string(name) + "'; this machine offers " + offered);
}

}  // namespace ferrule::cpu
