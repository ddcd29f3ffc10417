#include <ferrule/kernels/where_kernel.h>

#include <cstdint>

#include "funcs/loops/elementwise.h"

namespace ferrule::cpu {
namespace {

template <class T>
void select_loop(void* out, const void* const* inputs, int64_t count) {
  // Compilers vectorise a load of bytes, but not always one of bools.
  const auto* condition = static_cast<const uint8_t*>(inputs[0]);
  const auto* a = static_cast<const T*>(inputs[1]);
  const auto* b = static_cast<const T*>(inputs[2]);
  with_simd<T>([=] {
    CPU_IVDEP
    for (int64_t i = 0; i < count; ++i) {
      const T if_true = a[i];
      const T if_false = b[i];
      static_cast<T*>(out)[i] = condition[i] != 0 ? if_true : if_false;
    }
  });
}

InnerLoops where_loop(FrDType /*condition*/, FrDType output) {
  InnerLoop chosen = nullptr;
  AnyType::dispatch(output, [&]<class T>() { chosen = select_loop<T>; });
  return {chosen};
}

}  // namespace

extern "C" FrCode fr_where_kernel(const FrCall* call, FrError* error) {
  return launch_elementwise(call, error, where_loop, kCheap);
}

FR_REGISTER_KERNELS(where, registry) {
  register_elementwise(registry, {{"where", AnyType::dtypes, fr_where_kernel, where_loop, kCheap}});
}

}  // namespace ferrule::cpu
