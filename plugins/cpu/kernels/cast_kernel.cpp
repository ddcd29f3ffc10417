#include <ferrule/kernels/cast_kernel.h>

#include "funcs/convert.h"
#include "funcs/elementwise.h"

namespace ferrule::cpu {
namespace {

template <class To, class From>
concept Castable =
    !std::same_as<To, From> && (!Complex<From> || Complex<To> || std::same_as<To, bool>);

template <class To, class From>
void cast_loop(void* out, const void* const* inputs, int64_t count) {
  const auto* x = static_cast<const From*>(inputs[0]);
  // Of the two hundred pairs, those with float32 on one side get a version for each SIMD level.
  with_simd_if<std::same_as<To, float> || std::same_as<From, float>>([=] {
    CPU_INDEPENDENT
    for (int64_t i = 0; i < count; ++i) static_cast<To*>(out)[i] = convert<To>(x[i]);
  });
}

BlockLoop loop_between(FrDType input, FrDType output) {
  BlockLoop chosen = nullptr;
  AnyType::dispatch(input, [&]<class From>() {
    AnyType::dispatch(output, [&]<class To>() {
      if constexpr (Castable<To, From>) chosen = cast_loop<To, From>;
    });
  });
  if (chosen == nullptr) throw Error(FR_UNSUPPORTED, "there is no cast between these dtypes");
  return chosen;
}

}  // namespace

extern "C" FrCode fr_cast_kernel(const FrCall* call, FrError* error) {
  return launch_elementwise(call, error, loop_between, kCheap);
}

FR_REGISTER_KERNELS(cast, registry) {
  register_elementwise(registry, {{"cast", AnyType::dtypes, fr_cast_kernel, loop_between, kCheap,
                                   FR_STRIDED_INPUTS | FR_STRIDED_OUTPUTS}});
}

}  // namespace ferrule::cpu
