#include <ferrule/kernels/sdpa_kernel.h>

#include "funcs/base/dtypes.h"
#include "funcs/base/tensor.h"
#include "funcs/nn/attention.h"

namespace ferrule::cpu {

extern "C" FrCode fr_sdpa_kernel(const FrCall* call, FrError* error) {
  const int64_t group_heads = call->inputs[0]->shape[1] / call->inputs[1]->shape[1];
  return dispatch_kernel<Reals>(call, error, [&]<class T>() {
    run_attention<T>(*call, attrs_of<FrSdpaAttrs>(*call), group_heads);
  });
}

FR_REGISTER_KERNELS(sdpa, registry) {
  FR_ADD_KERNEL(registry, sdpa, Reals::dtypes(), FR_STRIDED_INPUTS);
}

}  // namespace ferrule::cpu
