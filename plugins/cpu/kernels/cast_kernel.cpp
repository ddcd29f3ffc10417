#include <ferrule/kernels/cast_kernel.h>

#include <cstring>

#include "funcs/loops/elementwise.h"
#include "funcs/loops/widen.h"
#include "funcs/math/convert.h"

#ifdef CPU_X86_VERSIONS
#include <immintrin.h>
#endif

namespace ferrule::cpu {
namespace {

template <class To, class From>
concept Castable =
    !std::same_as<To, From> && (!Complex<From> || Complex<To> || std::same_as<To, bool>);

// Converts the prefix that conversion instructions can handle, and returns its length.
template <class To, class From>
int64_t convert_in_hardware(To* /*out*/, const From* /*x*/, int64_t /*count*/) {
  return 0;
}

int64_t convert_in_hardware(float* out, const Float16* x, int64_t count) {
  widen(out, x, count);
  return count;
}

#ifdef CPU_X86_VERSIONS
[[gnu::target("avx2,f16c")]] void float_to_half_f16c(Float16* out, const float* x, int64_t count) {
  for (int64_t i = 0; i < count; i += 8) {
    const __m128i halves = _mm256_cvtps_ph(_mm256_loadu_ps(x + i), _MM_FROUND_TO_NEAREST_INT);
    std::memcpy(out + i, &halves, sizeof halves);
  }
}

int64_t convert_in_hardware(Float16* out, const float* x, int64_t count) {
  const int64_t whole = current_simd() == Simd::kBaseline ? 0 : count / 8 * 8;
  if (whole > 0) float_to_half_f16c(out, x, whole);
  return whole;
}
#endif

template <class To, class From>
void cast_loop(void* out, const void* const* inputs, int64_t count) {
  const auto* x = static_cast<const From*>(inputs[0]);
  const int64_t done = convert_in_hardware(static_cast<To*>(out), x, count);
  // Of the two hundred pairs, those with float32 on one side get a version for each SIMD level.
  with_simd_if<std::same_as<To, float> || std::same_as<From, float>>([=] {
    CPU_IVDEP
    for (int64_t i = done; i < count; ++i) static_cast<To*>(out)[i] = convert<To>(x[i]);
  });
}

InnerLoops cast_loops(FrDType input, FrDType output) {
  InnerLoop chosen = nullptr;
  AnyType::dispatch(input, [&]<class From>() {
    AnyType::dispatch(output, [&]<class To>() {
      if constexpr (Castable<To, From>) chosen = cast_loop<To, From>;
    });
  });
  if (chosen == nullptr) throw Error(FR_UNSUPPORTED, "there is no cast between these dtypes");
  return {chosen};
}

}  // namespace

extern "C" FrCode fr_cast_kernel(const FrCall* call, FrError* error) {
  return launch_elementwise(call, error, cast_loops, kCheap);
}

FR_REGISTER_KERNELS(cast, registry) {
  register_elementwise(registry, {{"cast", AnyType::dtypes, fr_cast_kernel, cast_loops, kCheap,
                                   FR_STRIDED_INPUTS | FR_STRIDED_OUTPUTS}});
}

}  // namespace ferrule::cpu
