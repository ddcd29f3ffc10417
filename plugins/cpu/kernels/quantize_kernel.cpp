#include <ferrule/kernels/quantize_kernel.h>

#include <cstdint>
#include <type_traits>

#include "funcs/loops/elementwise.h"
#include "funcs/quantized/rounding.h"

namespace ferrule::cpu {
namespace {

using Codes = TypeSet<int8_t, uint8_t, int16_t, uint16_t>;
using WideCodes = Union<Codes, TypeSet<int32_t>>;

template <class T, class Q>
void quantize_loop(void* out, const void* const* inputs, int64_t count) {
  const auto* x = static_cast<const T*>(inputs[0]);
  const auto* scale = static_cast<const T*>(inputs[1]);
  const auto* zero_point = static_cast<const Q*>(inputs[2]);
  for_each_element<T, kMedium>(count, [=](int64_t i) {
    static_cast<Q*>(out)[i] = quantized::quantize_steps<Q>(x[i] / scale[i], zero_point[i]);
  });
}

template <class T, class Q>
void dequantize_loop(void* out, const void* const* inputs, int64_t count) {
  using Difference = std::conditional_t<sizeof(Q) < 4, int32_t, int64_t>;
  const auto* x = static_cast<const Q*>(inputs[0]);
  const auto* scale = static_cast<const T*>(inputs[1]);
  const auto* zero_point = static_cast<const Q*>(inputs[2]);
  for_each_element<T, kMedium>(count, [=](int64_t i) {
    static_cast<T*>(out)[i] = static_cast<T>(Difference{x[i]} - zero_point[i]) * scale[i];
  });
}

InnerLoops quantize_loops(FrDType input, FrDType output) {
  InnerLoop chosen = nullptr;
  Reals::dispatch(input, [&]<class T>() {
    Codes::dispatch(output, [&]<class Q>() { chosen = quantize_loop<T, Q>; });
  });
  return {chosen};
}

InnerLoops dequantize_loops(FrDType input, FrDType output) {
  InnerLoop chosen = nullptr;
  Reals::dispatch(output, [&]<class T>() {
    WideCodes::dispatch(input, [&]<class Q>() { chosen = dequantize_loop<T, Q>; });
  });
  return {chosen};
}

}  // namespace

extern "C" FrCode fr_quantize_kernel(const FrCall* call, FrError* error) {
  return launch_elementwise(call, error, quantize_loops, kMedium);
}

extern "C" FrCode fr_dequantize_kernel(const FrCall* call, FrError* error) {
  return launch_elementwise(call, error, dequantize_loops, kCheap);
}

FR_REGISTER_KERNELS(quantize, registry) {
  register_elementwise(registry, {{"quantize", Union<Reals, Codes>::dtypes, fr_quantize_kernel,
                                   quantize_loops, kMedium},
                                  {"dequantize", Union<Reals, WideCodes>::dtypes,
                                   fr_dequantize_kernel, dequantize_loops, kCheap}});
}

}  // namespace ferrule::cpu
