#include <ferrule/kernels/gather_kernel.h>

#include <cstring>

#include "funcs/base/dtypes.h"
#include "funcs/base/parallel.h"
#include "funcs/base/tensor.h"
#include "funcs/loops/indexing.h"

namespace ferrule::cpu {
namespace {

template <int64_t Size>
void gather(const GatherScatterLoop& pairs) {
  parallel_for(pairs.count(), 1, [&](int64_t begin, int64_t end) {
    pairs.for_each(begin, end, [](std::byte* out, const std::byte* entry, int64_t count) {
      std::memcpy(out, entry, count * Size);
    });
  });
}

}  // namespace

extern "C" FrCode fr_gather_kernel(const FrCall* call, FrError* error) {
  return catch_errors(error, [&] {
    const FrTensor& x = *call->inputs[0];
    const GatherScatterLoop pairs(*call->outputs[0], *call->inputs[1], x,
                                  attrs_of<FrGatherAttrs>(*call).axis);
    dispatch_size(element_size(x), [&]<int64_t Size>() { gather<Size>(pairs); });
  });
}

FR_REGISTER_KERNELS(gather, registry) {
  FR_ADD_KERNEL(registry, gather, AnyType::dtypes(), FR_STRIDED_INPUTS | FR_STRIDED_OUTPUTS);
}

}  // namespace ferrule::cpu
