#include <ferrule/kernels/reduce_kernel.h>

#include "funcs/base/tensor.h"
#include "funcs/loops/prod_reduction.h"
#include "funcs/loops/reduction.h"
#include "funcs/math/arithmetic.h"

namespace ferrule::cpu {
namespace {

template <class Op, class Types>
FrCode reduce(const FrCall* call, FrError* error) {
  return dispatch_kernel<Types>(call, error, [&]<class T>() {
    run_reduction(*call->outputs[0], *call->inputs[0], attrs_of<FrReduceAttrs>(*call).axes,
                  kReducer<Op, T>);
  });
}

}  // namespace

extern "C" FrCode fr_sum_kernel(const FrCall* call, FrError* error) {
  return reduce<Add, Numbers>(call, error);
}

extern "C" FrCode fr_prod_kernel(const FrCall* call, FrError* error) {
  return dispatch_kernel<Numbers>(call, error, [&]<class T>() {
    const uint64_t axes = attrs_of<FrReduceAttrs>(*call).axes;
    if constexpr (Integer<T>) {
      run_reduction(*call->outputs[0], *call->inputs[0], axes, kReducer<Multiply, T>);
    } else {
      reduce_float_prod<T>(*call->outputs[0], *call->inputs[0], axes);
    }
  });
}

extern "C" FrCode fr_max_kernel(const FrCall* call, FrError* error) {
  return reduce<Maximum, Ordered>(call, error);
}

extern "C" FrCode fr_min_kernel(const FrCall* call, FrError* error) {
  return reduce<Minimum, Ordered>(call, error);
}

FR_REGISTER_KERNELS(reduce, registry) {
  constexpr uint32_t kFlags = FR_STRIDED_INPUTS | FR_STRIDED_OUTPUTS;
  FR_ADD_KERNEL(registry, sum, Numbers::dtypes(), kFlags);
  FR_ADD_KERNEL(registry, prod, Numbers::dtypes(), kFlags);
  FR_ADD_KERNEL(registry, max, Ordered::dtypes(), kFlags);
  FR_ADD_KERNEL(registry, min, Ordered::dtypes(), kFlags);
}

}  // namespace ferrule::cpu
