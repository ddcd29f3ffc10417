#include <ferrule/kernels/rope_kernel.h>

#include <array>

#include "funcs/base/dtypes.h"
#include "funcs/loops/rows.h"

namespace ferrule::cpu {
namespace {

template <class T, bool Interleaved>
void rope(const FrCall& call) {
  const int last = call.inputs[0]->rank - 1;
  const int64_t size = call.inputs[0]->shape[last];
  const int64_t pairs = call.inputs[1]->shape[last];
  const std::array<const FrTensor*, 4> operands = {call.outputs[0], call.inputs[0], call.inputs[1],
                                                   call.inputs[2]};
  parallel_for_rows<T>(operands, 2 * size, [=](const auto& rows) {
    const auto [out, x, cos, sin] = rows;
    CPU_IVDEP
    for (int64_t i = 0; i < pairs; ++i) {
      const int64_t first = Interleaved ? 2 * i : i;
      const int64_t second = Interleaved ? first + 1 : pairs + i;
      const T a = x[first];
      const T b = x[second];
      out[first] = (a * cos[i]) - (b * sin[i]);
      out[second] = (b * cos[i]) + (a * sin[i]);
    }
    for (int64_t i = 2 * pairs; i < size; ++i) out[i] = x[i];
  });
}

}  // namespace

extern "C" FrCode fr_rope_kernel(const FrCall* call, FrError* error) {
  return dispatch_kernel<Reals>(call, error, [&]<class T>() {
    attrs_of<FrRopeAttrs>(*call).interleaved != 0 ? rope<T, true>(*call) : rope<T, false>(*call);
  });
}

FR_REGISTER_KERNELS(rope, registry) {
  FR_ADD_KERNEL(registry, rope, Reals::dtypes(), FR_STRIDED_INPUTS);
}

}  // namespace ferrule::cpu
