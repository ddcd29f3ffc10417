#include <ferrule/kernels/reduce_kernel.h>

#include <array>

#include "funcs/arithmetic.h"
#include "funcs/loop_nest.h"
#include "funcs/parallel.h"
#include "funcs/product.h"
#include "funcs/reduction.h"
#include "funcs/tensor.h"

namespace ferrule::cpu {
namespace {

template <class Op, class Types>
FrCode reduce(const FrCall* call, FrError* error) {
  return launch<Types>(call, error, [&]<class T>() {
    run_reduction(*call->outputs[0], *call->inputs[0], attrs_of<FrReduceAttrs>(*call).axes,
                  kReducer<Op, T>);
  });
}

// In order, since partial products in separate lanes could overflow where the whole does not.
template <class T>
void multiply_floats(const FrTensor& out, const FrTensor& x, uint64_t axes) {
  const LoopNest results = LoopNest::over(std::array{&out, &x}, ~axes);
  const LoopNest factors = LoopNest::over(std::array{&x}, axes);
  const int64_t factor_count = factors.count();
  parallel_for(results.count(), 4 * factor_count, [&](int64_t begin, int64_t end) {
    for (Cursor result(results, begin); begin < end; ++begin, result.advance()) {
      const std::byte* first = data(x) + result.offsets()[1];
      RunningProduct<T> product(*reinterpret_cast<const T*>(first));
      for_each_run(factors, 1, factor_count, [&](const Offsets& run, int64_t length) {
        for (int64_t i = 0; i < length; ++i) {
          product.multiply(
              *reinterpret_cast<const T*>(first + run[0] + (i * factors.loops[0].stride[0])));
        }
      });
      *reinterpret_cast<T*>(data(out) + result.offsets()[0]) = product.value();
    }
  });
}

}  // namespace

extern "C" FrCode fr_sum_kernel(const FrCall* call, FrError* error) {
  return reduce<Add, Numbers>(call, error);
}

extern "C" FrCode fr_prod_kernel(const FrCall* call, FrError* error) {
  return launch<Numbers>(call, error, [&]<class T>() {
    const uint64_t axes = attrs_of<FrReduceAttrs>(*call).axes;
    if constexpr (Integer<T>) {
      run_reduction(*call->outputs[0], *call->inputs[0], axes, kReducer<Multiply, T>);
    } else {
      multiply_floats<T>(*call->outputs[0], *call->inputs[0], axes);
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
