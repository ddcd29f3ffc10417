#include <ferrule/kernels/pool_kernel.h>

#include "funcs/base/dtypes.h"
#include "funcs/base/tensor.h"
#include "funcs/nn/pooling.h"

namespace ferrule::cpu {
namespace {

FrCode launch_pool(const FrCall* call, FrError* error, bool is_max) {
  return dispatch_kernel<Reals>(call, error, [&]<class T>() {
    Pooling(*call, is_max).run(data<T>(*call->outputs[0]), data<T>(*call->inputs[0]));
  });
}

}  // namespace

extern "C" FrCode fr_max_pool_kernel(const FrCall* call, FrError* error) {
  return launch_pool(call, error, /*is_max=*/true);
}

extern "C" FrCode fr_avg_pool_kernel(const FrCall* call, FrError* error) {
  return launch_pool(call, error, /*is_max=*/false);
}

FR_REGISTER_KERNELS(pool, registry) {
  FR_ADD_KERNEL(registry, max_pool, Reals::dtypes(), 0);
  FR_ADD_KERNEL(registry, avg_pool, Reals::dtypes(), 0);
}

}  // namespace ferrule::cpu
