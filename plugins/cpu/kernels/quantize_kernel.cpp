#include <ferrule/kernels/quantize_kernel.h>

#include <cstdint>
#include <type_traits>

#include "funcs/loops/elementwise.h"
#include "funcs/quantized/rounding.h"

namespace ferrule::cpu {
namespace {

using Codes = TypeSet<int8_t, uint8_t, int16_t, uint16_t>;
using WideCodes = Union<Codes, TypeSet<int32_t>>;

struct Quantize {
  template <class T, class Q>
  Q operator()(T x, T scale, Q zero_point) const {
    return quantized::quantize_steps<Q>(x / scale, zero_point);
  }
};

struct Dequantize {
  template <class T, class Q>
  T operator()(Q x, T scale, Q zero_point) const {
    using Difference = std::conditional_t<sizeof(Q) < 4, int32_t, int64_t>;
    return static_cast<T>(Difference{x} - zero_point) * scale;
  }
};

// With IsPerTensor, the scale and the zero point are single elements.
template <class Op, class In, class T, class Q, bool IsPerTensor>
void loop(void* out, const void* const* inputs, int64_t count) {
  const auto* x = static_cast<const In*>(inputs[0]);
  const auto* scales = static_cast<const T*>(inputs[1]);
  const auto* zero_points = static_cast<const Q*>(inputs[2]);
  auto* results = static_cast<std::invoke_result_t<Op, In, T, Q>*>(out);
  for_each_element<T, kMedium>(count, [=, scale = *scales, zero_point = *zero_points](int64_t i) {
    results[i] =
        IsPerTensor ? Op{}(x[i], scale, zero_point) : Op{}(x[i], scales[i], zero_points[i]);
  });
}

template <class Op, class CodeTypes>
InnerLoops loops_with(FrDType real, FrDType codes) {
  InnerLoops chosen;
  Reals::dispatch(real, [&]<class T>() {
    CodeTypes::dispatch(codes, [&]<class Q>() {
      using In = std::conditional_t<std::same_as<Op, Quantize>, T, Q>;
      chosen = {.contiguous = loop<Op, In, T, Q, false>,
                .scalar_second_and_third = loop<Op, In, T, Q, true>};
    });
  });
  return chosen;
}

InnerLoops quantize_loops(FrDType input, FrDType output) {
  return loops_with<Quantize, Codes>(input, output);
}

InnerLoops dequantize_loops(FrDType input, FrDType output) {
  return loops_with<Dequantize, WideCodes>(output, input);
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
